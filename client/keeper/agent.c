#include "client/keeper/agent.h"

#include "client/common/files.h"
#include "client/common/greeting.h"
#include "client/keeper/forward.h"

#include <stdio.h>
#include <sys/random.h>

#define BOOT_TIMEOUT_MS  120000
#define CLOCK_TIMEOUT_MS 5000
#define ANSWER_MAX_BYTES 4096

struct conversation {
    int fd;
    bool greeting;
    uint64_t deadline_ns;
    size_t length;
    char received[sizeof(struct frame_header) + ANSWER_MAX_BYTES];
};

int agent_connect(struct keeper *keeper, struct error *err)
{
    AUTO_CLOSE int fd = connect_at(keeper->monitor.directory_fd, MONITOR_VSOCK_SOCKET, SOCK_STREAM);

    if (fd < 0 || send(fd, GREETING_REQUEST, strlen(GREETING_REQUEST), 0) < 0)
        return error_host(err, "cannot connect to the guest: %m");
    return take_fd(&fd);
}

static void consume(struct conversation *talk, size_t length)
{
    talk->length -= length;
    memmove(talk->received, talk->received + length, talk->length);
}

static int expect(struct keeper *keeper, struct conversation *talk, enum frame_type type,
                  struct error *err)
{
    struct frame frame = {0};

    for (;;) {
        ssize_t size = talk->greeting ? greeting_parse(talk->received, talk->length, err)
                                      : wire_parse(talk->received, talk->length, ANSWER_MAX_BYTES,
                                                   &frame, err);
        if (size < 0)
            return error_blame_guest(err);
        if (size == 0 || (size_t)size > talk->length) {
            size = keeper_receive(keeper, talk->fd, talk->received + talk->length,
                                  sizeof(talk->received) - talk->length, talk->deadline_ns,
                                  "the guest", err);
            if (size < 0)
                return -1;
            talk->length += (size_t)size;
            continue;
        }

        if (frame.type == FRAME_ERROR) {
            frame_error(&frame, err);
            return error_blame_guest(err);
        }
        consume(talk, (size_t)size);
        if (!talk->greeting)
            return frame.type == type ? 0 : error_guest(err, "the guest answered out of turn");
        talk->greeting = false;
    }
}

/* Sends and frees `requests`, and takes an OK for each. */
static int converse(struct keeper *keeper, struct conversation *talk, struct wire_buffer *requests,
                    size_t count, struct error *err)
{
    struct wire_link link = {.fd = talk->fd, .deadline_ns = talk->deadline_ns};
    int result = wire_send(&link, requests, err);

    wire_buffer_free(requests);
    for (size_t i = 0; i < count && result == 0; i++)
        result = expect(keeper, talk, FRAME_OK, err);
    return result;
}

static int add_entropy_and_time(struct wire_buffer *request, struct error *err)
{
    static const char digits[] = "0123456789abcdef";
    uint8_t entropy[PROTOCOL_ENTROPY_BYTES];
    char text[2 * sizeof(entropy) + 1] = "";

    if (getrandom(entropy, sizeof(entropy), 0) != sizeof(entropy))
        return error_host(err, "cannot get random bytes: %m");
    for (size_t i = 0; i < sizeof(entropy); i++) {
        text[2 * i] = digits[entropy[i] >> 4];
        text[2 * i + 1] = digits[entropy[i] & 0xf];
    }
    wire_add_text(request, "entropy", text);
    wire_add_number(request, "time_ns", clock_ns(CLOCK_REALTIME));
    return 0;
}

/* Completes the SETUP or REFRESH in `request`, and keeps the connection for the first command. */
static int introduce(struct keeper *keeper, struct conversation *talk, struct wire_buffer *request,
                     bool new_identity, struct error *err)
{
    const char *hostname = keeper->settings.hostname;
    size_t count = 1;

    if (add_entropy_and_time(request, err) < 0) {
        wire_buffer_free(request);
        return -1;
    }
    if (new_identity) {
        wire_add_text(request, "hostname", hostname ? hostname : keeper->name);
        network_add_identity(&keeper->network, request);
        count += forwards_add_requests(keeper, request);
    }
    if (converse(keeper, talk, request, count, err) < 0)
        return -1;
    keeper->set_up = true;
    keeper->spare_fd = take_fd(&talk->fd);
    return 0;
}

static int accept_init(struct keeper *keeper, int listener_fd, uint64_t deadline_ns,
                       struct error *err)
{
    while (!deadline_passed(deadline_ns)) {
        if (keeper_await(keeper, listener_fd, POLLIN, deadline_ns, err) < 0)
            return -1;

        int fd = accept4(listener_fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd >= 0)
            return fd;
        if (errno != EAGAIN)
            return error_host(err, "cannot accept the guest's connection: %m");
    }
    return error_guest(err,
                       "the guest did not boot within %d s; see why with --console FILE, and check "
                       "that its kernel has virtio-mmio and vsock built in",
                       BOOT_TIMEOUT_MS / 1000);
}

int agent_set_up(struct keeper *keeper, int listener_fd, struct error *err)
{
    struct conversation talk = {.deadline_ns = deadline_after(BOOT_TIMEOUT_MS)};
    struct wire_buffer request = {0};

    talk.fd = accept_init(keeper, listener_fd, talk.deadline_ns, err);
    int result = talk.fd < 0 ? -1 : expect(keeper, &talk, FRAME_HELLO, err);
    if (result == 0) {
        wire_begin(&request, FRAME_SETUP);
        disks_add_setup(&keeper->disks, &request);
        wire_add_text(&request, "init", keeper->settings.init);
        result = introduce(keeper, &talk, &request, true, err);
    }
    close_fd(&talk.fd);
    return result;
}

/* All the waits of a guest's end share one limit. */
static uint64_t deadline_for(const struct keeper *keeper, uint64_t timeout_ms)
{
    return keeper->finishing ? keeper->finish_deadline_ns : deadline_after(timeout_ms);
}

int agent_refresh(struct keeper *keeper, bool is_clone, struct error *err)
{
    struct conversation talk = {agent_connect(keeper, err), true,
                                deadline_for(keeper, BOOT_TIMEOUT_MS)};
    struct wire_buffer request = {0};

    if (talk.fd < 0)
        return -1;
    wire_begin(&request, FRAME_REFRESH);
    int result = introduce(keeper, &talk, &request, is_clone, err);
    close_fd(&talk.fd);
    return result;
}

/* Sends and frees one request, on a connection of its own. */
static int ask(struct keeper *keeper, struct wire_buffer *request, uint64_t timeout_ms,
               struct error *err)
{
    struct conversation talk = {agent_connect(keeper, err), true, deadline_for(keeper, timeout_ms)};
    int result = talk.fd < 0 ? -1 : converse(keeper, &talk, request, 1, err);

    wire_buffer_free(request);
    close_fd(&talk.fd);
    return result;
}

int agent_write_out(struct keeper *keeper, bool shut_down, struct error *err)
{
    struct wire_buffer request = {0};

    wire_begin(&request, shut_down ? FRAME_SHUTDOWN : FRAME_SYNC);
    return ask(keeper, &request, WRITE_OUT_TIMEOUT_MS, err);
}

int agent_set_clock(struct keeper *keeper, struct error *err)
{
    struct wire_buffer request = {0};

    wire_begin(&request, FRAME_REFRESH);
    wire_add_number(&request, "time_ns", clock_ns(CLOCK_REALTIME));
    return ask(keeper, &request, CLOCK_TIMEOUT_MS, err);
}
