#include "guest/init/carrier.h"

#include "base/io.h"
#include "guest/init/sockets.h"
#include "guest/init/system.h"
#include "protocol/share.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>

#define FUSE_FD        3
#define STALE_TIMER_FD 4
/* By then the program that met the name has let go of it. */
#define STALE_DELAY_NS (20 * NS_PER_MS)
/* A refusal looks like the reset that a restore brings, but goes on. */
#define ATTEMPTS_MAX 4

union fuse_request {
    struct fuse_in_header header;
    uint8_t bytes[SHARE_MESSAGE_BYTES];
};

struct carrier {
    struct carriage carriage;
    int host_fd;
    unsigned attempts; /* Connections since the last answer. */
    /* A ring: from `first` to `unsent` they await an answer, and from there to `end` sending. */
    unsigned first, unsent, end;
    size_t sent_bytes, input_bytes;
    union fuse_request requests[SHARE_WINDOW];
    uint8_t input[2 * SHARE_MESSAGE_BYTES];
};

static union fuse_request *request_at(struct carrier *carrier, unsigned position)
{
    return &carrier->requests[position % SHARE_WINDOW];
}

/* An empty ring starts over, so that light use touches little memory. */
static void drop_finished(struct carrier *carrier)
{
    while (carrier->first < carrier->unsent && !request_at(carrier, carrier->first)->header.len)
        carrier->first++;
    if (carrier->first == carrier->end)
        carrier->first = carrier->unsent = carrier->end = 0;
}

static void disconnect(struct carrier *carrier)
{
    close_fd(&carrier->host_fd);
    carrier->unsent = carrier->first;
    carrier->sent_bytes = carrier->input_bytes = 0;
}

static void fail_requests(struct carrier *carrier)
{
    for (; carrier->first < carrier->end; carrier->first++) {
        struct fuse_out_header failure = {sizeof(failure), -ESTALE,
                                          request_at(carrier, carrier->first)->header.unique};

        write_full(FUSE_FD, &failure, sizeof(failure));
    }
    carrier->first = carrier->unsent = carrier->end = carrier->attempts = 0;
}

static void connect_host(struct carrier *carrier)
{
    const struct carriage *carriage = &carrier->carriage;
    union socket_address host = socket_vsock_address(VMADDR_CID_HOST, carriage->port);
    struct {
        struct fuse_in_header header;
        struct share_hello body;
    } hello = {{sizeof(hello), SHARE_HELLO, .uid = carriage->owner.uid, .gid = carriage->owner.gid},
               {carriage->since_ns}};

    while (carrier->attempts++ < ATTEMPTS_MAX) {
        AUTO_CLOSE int fd = socket_connect(&host);

        if (fd >= 0 && poll(&(struct pollfd){fd, POLLOUT}, 1, -1) > 0 && socket_connected(fd) &&
            write_full(fd, &hello, sizeof(hello)) == 0) {
            carrier->host_fd = take_fd(&fd);
            return;
        }
    }
    fail_requests(carrier);
}

/* The host answers promptly and in order, so it has no use for an interruption. */
static void take_request(struct carrier *carrier)
{
    union fuse_request *request = request_at(carrier, carrier->end);

    if (read(FUSE_FD, request, sizeof(*request)) > 0)
        carrier->end += request->header.opcode != FUSE_INTERRUPT;
    else if (errno == ENODEV || errno == ECONNABORTED)
        _exit(EXIT_SUCCESS);
}

static void send_requests(struct carrier *carrier)
{
    while (carrier->host_fd >= 0 && carrier->unsent < carrier->end) {
        union fuse_request *request = request_at(carrier, carrier->unsent);
        size_t left = request->header.len - carrier->sent_bytes;
        ssize_t length =
            left ? send(carrier->host_fd, request->bytes + carrier->sent_bytes, left, 0) : 0;

        if (length < 0 && errno != EAGAIN)
            disconnect(carrier);
        if (length < 0)
            break;
        carrier->sent_bytes += (size_t)length;
        if (carrier->sent_bytes < request->header.len)
            break;
        if (!share_is_answered(request->header.opcode))
            request->header.len = 0; /* It must not be sent again. */
        carrier->unsent++;
        carrier->sent_bytes = 0;
    }
    drop_finished(carrier);
}

static void pass_answers(struct carrier *carrier)
{
    ssize_t length = recv(carrier->host_fd, carrier->input + carrier->input_bytes,
                          sizeof(carrier->input) - carrier->input_bytes, 0);
    struct fuse_out_header header;
    size_t start = 0;

    if (length == 0 || (length < 0 && errno != EAGAIN))
        disconnect(carrier);
    if (length <= 0)
        return;
    carrier->input_bytes += (size_t)length;
    for (; carrier->input_bytes - start >= sizeof(header); start += header.len) {
        memcpy(&header, carrier->input + start, sizeof(header));
        if (header.len > carrier->input_bytes - start)
            break;
        write_full(FUSE_FD, carrier->input + start, header.len);
        if (header.error == -ESTALE &&
            request_at(carrier, carrier->first)->header.opcode == FUSE_LOOKUP)
            timerfd_settime(STALE_TIMER_FD, 0,
                            &(struct itimerspec){.it_value.tv_nsec = STALE_DELAY_NS}, NULL);
        request_at(carrier, carrier->first)->header.len = 0;
        drop_finished(carrier);
        carrier->attempts = 0;
    }
    carrier->input_bytes -= start;
    if (start > 0)
        memmove(carrier->input, carrier->input + start, carrier->input_bytes);
}

static void carry(struct carrier *carrier)
{
    for (;;) {
        bool has_room = carrier->end - carrier->first < SHARE_WINDOW;
        struct pollfd waits[] = {
            {has_room ? FUSE_FD : -1, POLLIN},
            {carrier->host_fd, carrier->unsent < carrier->end ? POLLIN | POLLOUT : POLLIN},
        };

        poll(waits, ARRAY_SIZE(waits), -1);
        if (waits[1].revents & ~POLLOUT)
            pass_answers(carrier);
        if (waits[0].revents)
            take_request(carrier);
        send_requests(carrier);
        while (carrier->host_fd < 0 && carrier->first < carrier->end)
            connect_host(carrier);
    }
}

int carrier_start(const struct carriage *carriage)
{
    struct carrier *carrier =
        mmap(NULL, sizeof(*carrier), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pid_t pid = carrier == MAP_FAILED ? -1 : fork();

    if (pid != 0) {
        if (carrier != MAP_FAILED)
            munmap(carrier, sizeof(*carrier));
        return pid < 0 ? -1 : 0;
    }
    /* Freeing memory may take a write to the share, so it must neither kill nor wait for this. */
    system_write(system_fd(SYSTEM_PROC), "self/oom_score_adj", "-1000");
    prctl(PR_SET_IO_FLUSHER, 1UL, 0UL, 0UL, 0UL);
    prctl(PR_SET_NAME, "thimble-share");
    int timer_fd = fcntl(carriage->stale_timer_fd, F_DUPFD, STALE_TIMER_FD);
    if (dup2(carriage->fuse_fd, FUSE_FD) < 0 || dup2(timer_fd, STALE_TIMER_FD) < 0 ||
        syscall(SYS_close_range, STALE_TIMER_FD + 1, UINT32_MAX, 0) < 0)
        _exit(EXIT_FAILURE);
    carrier->carriage = *carriage;
    carrier->host_fd = -1;
    carry(carrier);
    return 0;
}
