#include "tests/unit/copy/peers.h"

#include <sys/socket.h>
#include <sys/wait.h>

struct copy_totals totals;
struct error err;
unsigned guest_tree_level = TREE_LEVEL;

void shell(const char *command)
{
    /* NOLINTNEXTLINE(cert-env33-c): the tests' own commands */
    ck_assert_msg(system(command) == 0, "%s failed", command);
}

static _Noreturn void serve(int fd)
{
    static char storage[WIRE_FRAME_BYTES];
    struct wire_link link = {.fd = fd};
    struct wire_buffer answer = {0};
    struct frame request;

    while (true) {
        if (wire_receive(&link, storage, &request, &err) < 0)
            _exit(1);
        if (request.type != FRAME_PING)
            break;
        wire_begin(&answer, FRAME_OK);
        if (guest_tree_level > 1)
            wire_add_number(&answer, "tree", guest_tree_level);
        wire_send(&link, &answer, &err);
    }
    struct tree_target target = {frame_text(&request, "path"),
                                 frame_text(&request, "name"),
                                 true,
                                 OWNER_UNCHANGED,
                                 UINT64_MAX,
                                 UINT64_MAX};
    bool is_level_2 = min_u64(guest_tree_level, frame_number(&request, "tree", 1)) == 2;
    int result = request.type == FRAME_PUT
                     ? tree_receive(&link, &target, &totals, &err)
                     : tree_send(&link, target.path, is_level_2, &totals, &err);
    wire_begin(&answer, result < 0 ? FRAME_ERROR : FRAME_OK);
    wire_add_text(&answer, "message", err.message);
    wire_send(&link, &answer, &err);
    _exit(0);
}

int copy_with_init(copy_function *copy, const struct copy_request *request)
{
    int ends[2];

    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    pid_t guest = fork();
    if (guest == 0) {
        close(ends[0]);
        serve(ends[1]);
    }
    close(ends[1]);
    int result = copy(&(struct wire_link){.fd = ends[0]}, request, &totals, &err);
    close(ends[0]);
    waitpid(guest, NULL, 0);
    return result;
}

void send_script(int fd, const struct peer_node *nodes, unsigned repeat)
{
    struct wire_buffer frames = {0};

    for (unsigned i = 0; nodes[i / repeat].type; i++) {
        const struct peer_node *node = &nodes[i / repeat];

        wire_begin(&frames, node->type);
        if (node->type == FRAME_DATA) {
            wire_add_bytes(&frames, node->name, strlen(node->name));
            continue;
        }
        wire_add_text(&frames, "name", node->name);
        wire_add_text(&frames, node->key, node->value);
        wire_add_number(&frames, "mode", 07777);
    }
    ck_assert_int_eq(wire_send(&(struct wire_link){.fd = fd}, &frames, &err), 0);
    wire_buffer_free(&frames);
}

int copy_with_script(copy_function *copy, const struct copy_request *request,
                     const struct peer_node *nodes, unsigned repeat, uint32_t idle_ms)
{
    int ends[2];

    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    send_script(ends[1], nodes, repeat);
    if (idle_ms == 0)
        shutdown(ends[1], SHUT_WR);
    return copy(&(struct wire_link){ends[0], .idle_ms = idle_ms}, request, &totals, &err);
}
