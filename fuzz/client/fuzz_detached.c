/* The same bytes as a guest's answer to LIST, and as its report to the keeper, in two pieces. */
#include "base/io.h"
#include "host/common/json_values.h"
#include "host/common/keeper_protocol.h"
#include "host/keeper/guest_reports.h"
#include "host/lib/guest_detached.h"

#include <assert.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

/* Less than a socket holds. */
#define INPUT_MAX_BYTES (32 * KIB)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes);

static void open_pair(int pair[2])
{
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) < 0)
        abort();
}

static void assert_printable_lines(const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++)
        assert(text[i] == '\n' || ((uint8_t)text[i] >= ' ' && (uint8_t)text[i] <= 0x7f));
}

static void answer_list(const uint8_t *data, size_t size_bytes)
{
    struct error err;
    int pair[2];

    open_pair(pair);
    write_full(pair[1], data, size_bytes);
    shutdown(pair[1], SHUT_WR);

    json_t *list = detached_fetch_list(&(struct wire_link){pair[0]}, &err);
    if (list) {
        AUTO_FREE char *text = json_take_export(list, JSON_ENSURE_ASCII);

        assert_printable_lines(text, strlen(text));
    }
    close(pair[0]);
    close(pair[1]);
}

/* Whatever comes, the one command that was started has one end. */
static void check_events(int fd)
{
    static char text[INPUT_MAX_BYTES];
    static const char numbered[] = "\"number\":1,";
    ssize_t length = pread_full(fd, text, sizeof(text) - 1, 0);
    unsigned ends = 0;

    assert(length > 0);
    text[length] = '\0';
    assert_printable_lines(text, (size_t)length);
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));)
        ends += strstr(line, "\"event\":\"command_end\"") && strstr(line, numbered);
    assert(ends == 1);
}

static void send_report(const uint8_t *data, size_t size_bytes)
{
    static const char note[] = "arg=serve\0detach=1\0tag=7";
    static struct reactor reactor;
    struct event_record record;
    struct activity activity = {&record};
    struct guest_reports reports;
    AUTO_CLOSE int events_fd = memfd_create("events", 0);
    uint64_t number = 0;
    struct error err;
    int pair[2];

    if (!reactor.epoll_fd && reactor_open(&reactor, &err) < 0)
        abort();
    record_init(&record, &reactor, events_fd, "box");
    guest_reports_init(&reports, &reactor, &activity);
    activity_take_note(&activity, &number,
                       &(struct frame){(enum frame_type)CONTROL_NOTE_COMMAND, note, sizeof(note)});
    open_pair(pair);
    guest_reports_add(&reports, pair[0]);
    send(pair[1], data, size_bytes / 2, MSG_NOSIGNAL);
    reactor_turn(&reactor, 0);
    send(pair[1], data + size_bytes / 2, size_bytes - size_bytes / 2, MSG_NOSIGNAL);
    close(pair[1]);
    while (reactor_turn(&reactor, 0))
        ;
    assert(reports.connections[0].socket.fd < 0);
    activity_close(&activity);
    check_events(events_fd);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    answer_list(data, min_u64(size_bytes, INPUT_MAX_BYTES));
    send_report(data, min_u64(size_bytes, INPUT_MAX_BYTES));
    return 0;
}
