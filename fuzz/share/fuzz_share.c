/*
 * A hostile FUSE client of a real folder. The input is its requests, with short headers. No answer
 * may hold a secret, and the arena must pass its judge. Numbers start at 3, so that an input can
 * name them. The opcode FORK_OPCODE moves the guest to a new helper, as a fork does; the request's
 * payload, if it has one, is written over the end of what the old one saved. POD_OPCODE makes it a
 * pod's share from there on.
 */
#include "base/io.h"
#include "fuzz/common/input.h"
#include "fuzz/common/oracle.h"
#include "fuzz/common/records.h"
#include "fuzz/share/arena.h"
#include "host/share/heir.h"
#include "host/share/requests.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>

#define INPUT_MAX_BYTES (16 * KIB)
#define FILE_MAX_BYTES  MIB
#define FORK_OPCODE     0
#define POD_OPCODE      126
#define HELLO_OPCODE    127
#define NODES_MAX       24
#define HANDLES_MAX     8
#define LISTINGS_MAX    3
#define FIRST_NUMBER    3

struct short_header {
    uint8_t opcode, node;
    uint8_t unique; /* 0 for a new one. */
    uint8_t thread;
    uint16_t payload_bytes;
};

const struct record_format record_format = {
    0, sizeof(struct short_header), offsetof(struct short_header, payload_bytes), sizeof(uint16_t)};

static void open_share(struct served *share, struct share_host *host, int top_fd)
{
    uint64_t next_node = max_u64(share->nodes.next, FIRST_NUMBER);

    *share = (struct served){host, 0, SHARE_RW, top_fd};
    require(served_open(share, "/src") == 0, "the share does not open");
    share->nodes.next = next_node;
    share->handles.next = FIRST_NUMBER;
}

static void fork_share(struct served *share, const uint8_t *damage, size_t length)
{
    AUTO_CLOSE int fd = memfd_create("heir", MFD_CLOEXEC);

    require(heir_save(share, fd) == 0, "the share cannot be saved");

    uint64_t size_bytes = (uint64_t)lseek(fd, 0, SEEK_END);
    pwrite_full(fd, damage, length, size_bytes - min_u64(length, size_bytes));
    lseek(fd, 0, SEEK_SET);
    served_close(share);
    open_share(share, share->host, share->top_fd);
    heir_revive(share, fd);
}

static void check_answer(const uint8_t *answer, size_t length, const struct fuse_in_header *request)
{
    struct fuse_out_header header;

    require((length > 0) == share_is_answered(request->opcode), "an answer is missing or unasked");
    if (length == 0)
        return;
    memcpy(&header, answer, sizeof(header));
    require(length <= SHARE_MESSAGE_BYTES && header.len == length && header.error <= 0 &&
                header.unique == request->unique,
            "an answer is malformed");
    require(!memmem(answer, length, ARENA_SECRET, strlen(ARENA_SECRET)), "a secret was read");
}

/* A copy of its own size lets ASan see a read past the request. */
static void serve(struct served *share, const uint8_t *record, uint64_t position)
{
    static uint8_t answer[SHARE_MESSAGE_BYTES];
    struct short_header given;
    size_t answer_bytes = 0;

    memcpy(&given, record, sizeof(given));
    share->host->is_pod |= given.opcode == POD_OPCODE;
    if (given.opcode == FORK_OPCODE) {
        fork_share(share, record + sizeof(given), given.payload_bytes);
        return;
    }

    size_t length = sizeof(struct fuse_in_header) + given.payload_bytes;
    struct fuse_in_header header = {
        (uint32_t)length, given.opcode == HELLO_OPCODE ? SHARE_HELLO : given.opcode,
        given.unique ? given.unique : position,
        given.node | (given.node < FIRST_NUMBER ? 0 : NEW_ID_BIT), .pid = given.thread};
    AUTO_FREE uint8_t *request = malloc(length);
    memcpy(mempcpy(request, &header, sizeof(header)), record + sizeof(given), given.payload_bytes);
    require(requests_serve_one(share, request, length - 1, answer, &answer_bytes) == 0 &&
                requests_serve_one(share, request, length, answer, &answer_bytes) ==
                    (ssize_t)length,
            "a request's end is mistaken");
    check_answer(answer, answer_bytes, &header);
}

static void play(struct served *share, const uint8_t *data, size_t size_bytes)
{
    static uint8_t answer[SHARE_MESSAGE_BYTES];
    size_t answer_bytes = 0;
    struct rlimit usual;

    getrlimit(RLIMIT_FSIZE, &usual);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){FILE_MAX_BYTES, usual.rlim_max});
    for (size_t length, position = 1; (length = record_bytes(data, size_bytes)); data += length) {
        serve(share, data, position++);
        size_bytes -= length;
    }
    /* What is left over goes in as it is. */
    require(requests_serve_one(share, data, size_bytes, answer, &answer_bytes) <=
                (ssize_t)size_bytes,
            "a request ends past the input");
    setrlimit(RLIMIT_FSIZE, &usual);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    static struct share_host host;
    struct served share = {0};

    if (size_bytes > INPUT_MAX_BYTES ||
        memmem(data, size_bytes, ARENA_SECRET, strlen(ARENA_SECRET)))
        return -1;
    if (host.rules.count == 0) {
        host = (struct share_host){.own_fds_fd = open("/proc/self/fd", O_PATH | O_CLOEXEC),
                                   .reports_fd = open("/dev/null", O_WRONLY | O_CLOEXEC),
                                   .nodes_left = NODES_MAX,
                                   .handles_left = HANDLES_MAX,
                                   .listings_left = LISTINGS_MAX};
        arena_add_rules(&host.rules);
        signal(SIGXFSZ, SIG_IGN);
    }

    AUTO_CLOSE int top_fd = open(arena_build(), O_PATH | O_CLOEXEC);
    host.is_pod = false;
    open_share(&share, &host, top_fd);
    play(&share, data, size_bytes);
    served_close(&share);
    require(host.nodes_left == NODES_MAX && host.handles_left == HANDLES_MAX &&
                host.listings_left == LISTINGS_MAX,
            "a node or a handle is lost");
    arena_judge();
    return 0;
}
