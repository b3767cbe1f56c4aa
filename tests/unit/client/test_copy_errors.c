/* The codes of a copy's failures, with a child process playing the keeper and the guest. */
#include "base/io.h"
#include "host/common/deadline.h"
#include "host/lib/guest.h"
#include "tests/unit/unit.h"

#include <sys/socket.h>

#define BYTES(text) text, sizeof(text) - 1

static const struct scene {
    bool is_inward;
    const char *host_path;
    const char *sent; /* By the monitor and the guest. */
    size_t sent_bytes;
    bool guest_ends; /* Once the connection has closed. */
    enum thimble_error_code code;
} scenes[] = {
    {false, "new", BYTES(""), true, THIMBLE_ERROR_ENDED},
    {false, "new", BYTES("OK 1\n"), true, THIMBLE_ERROR_ENDED},
    {true, "/dev/null/..", BYTES("OK 1\n"), false, THIMBLE_ERROR_HOST},
    {true, ".", BYTES("OK 1\n"), true, THIMBLE_ERROR_ENDED},
    {false, "new", BYTES("OK 1\n\1\3\0\0\0\0\0\0"), false, THIMBLE_ERROR_GUEST}, /* ERROR */
    {true, ".", BYTES("OK 1\n\1\3\0\0\0\0\0\0"), false, THIMBLE_ERROR_GUEST},
    {false, "new", BYTES("OK 1\n\1\2\0\0\0\0\0\0"), false, THIMBLE_ERROR_GUEST}, /* OK */
    {false, "new", BYTES("OK 1\nno frame"), false, THIMBLE_ERROR_GUEST},
};

static _Noreturn void play(int handle_fd, const struct scene *scene)
{
    struct control_message request;
    struct wire_buffer frame = {0};
    struct error err;
    int pair[2];

    ck_assert_int_eq(control_receive(handle_fd, &request, 0), 1);
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
    control_begin(&frame, CONTROL_DEFAULTS);
    int fds[] = {pair[0], frame_to_file(&frame, &err)};
    wire_buffer_free(&frame);
    wire_begin(&frame, FRAME_OK);
    wire_add_text(&frame, "greeting", "1");
    control_send(request.fds[0], &frame, fds, ARRAY_SIZE(fds), 0);

    write_full(pair[1], scene->sent, scene->sent_bytes);
    shutdown(pair[1], SHUT_WR);
    if (scene->guest_ends) {
        /* The keeper learns of the end later than the copy does. */
        poll(NULL, 0, 20);
        control_begin(&frame, CONTROL_END);
        control_send(handle_fd, &frame, NULL, 0, 0);
    }
    readable_by(handle_fd, NEVER_NS);
    _exit(0);
}

START_TEST(a_failed_copy_says_whose_doing_it_was)
{
    const struct scene *scene = &scenes[_i];
    struct thimble_error error;
    struct error err;
    int pair[2];

    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair), 0);
    if (fork() == 0) {
        close(pair[0]);
        play(pair[1], scene);
    }
    close(pair[1]);

    thimble_guest *guest = guest_new(pair[0], "g", &err);
    ck_assert_int_eq(scene->is_inward ? thimble_copy_in(guest, scene->host_path, "/x", &error)
                                      : thimble_copy_out(guest, "/x", scene->host_path, &error),
                     -1);
    ck_assert_msg(error.code == (int)scene->code, "%d: %s", error.code, error.message);
    thimble_close(guest);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_failed_copy_says_whose_doing_it_was, 0, ARRAY_SIZE(scenes));
}
