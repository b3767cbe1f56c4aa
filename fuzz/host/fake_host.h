/*
 * A host kernel in memory, behind the linker's --wrap of libc and liburing: descriptors, epoll, a
 * clock, sockets, a tap, a disk and io_uring. It is quick, it repeats exactly, and it fails and
 * stalls when told to. Between host_start() and host_finish() no path is real. One thread.
 */
#pragma once

#include "base/util.h"

#include <sys/epoll.h>
#include <sys/uio.h>

#define HOST_LITERAL_BYTES  48
#define HOST_SENDS_MAX      8
#define HOST_DISK_MAX_BYTES MIB
/* The paths that are not plain output files. */
#define HOST_DISK_PATH "disk"
#define HOST_TAP_PATH  "/dev/net/tun"

/* The kinds of call, for planning their failures. */
enum host_call {
    HOST_READ,
    HOST_WRITE,
    HOST_SYNC, /* And fallocate. */
    HOST_CONNECT,
    HOST_SUBMIT,
    HOST_WAIT,
    HOST_SET_UP,
    HOST_CALL_COUNT
};

/* After `skip` calls, `count` go wrong. `choice` picks among the ways in which the call can. */
struct host_plan {
    unsigned skip, count, choice;
    size_t short_bytes; /* If the way is a short transfer. */
};

/* What the far end sends, `count` times: the literal bytes, then the stream's filler. */
struct host_send {
    uint8_t literal[HOST_LITERAL_BYTES];
    uint32_t literal_bytes, size_bytes, count;
};

struct host_stream {
    bool connected, is_tap;
    bool input_ended, output_ended;
    uint8_t filler;
    size_t room_bytes; /* What the far end takes before it stalls. */
    unsigned send_count;
    size_t sent_bytes; /* Of the first. */
    struct host_send sends[HOST_SENDS_MAX];
};

/* Its content is always host_disk_pattern(). */
struct host_disk {
    uint64_t size_bytes;
    uint32_t block_bytes, inode;
    mode_t type;
    bool read_only, marked_raw, tells_alignment;
};

struct host_file {
    struct host_disk disk;
    int flags;
};

enum host_kind {
    HOST_FREE,
    HOST_PLAIN,
    HOST_EVENT,
    HOST_LISTENER,
    HOST_STREAM,
    HOST_FILE,
    HOST_RING,
};

struct host_fd {
    enum host_kind kind;
    int number;
    int (*ioctl)(struct host_fd *fd, unsigned long request, void *argument);
    int epoll_fd; /* The one that watches it, or 0. */
    struct epoll_event watch;
    bool has_news;
    struct host_file file;
    struct host_stream stream; /* A listener's is what each caller starts as. */
    uint64_t count;            /* Of signals, callers or completions. */
};

/* A target sets these as it likes. host_start() clears them. */
struct host {
    uint64_t now_ns;
    uint64_t moved_bytes;
    struct host_plan plans[HOST_CALL_COUNT];

    size_t room_bytes; /* Of a new stream. */
    bool tap_has_header;
    /* Returns 0 or an errno. */
    int (*connecting)(struct host_stream *stream, const char *path);
    /* Sees all that is written to a stream. */
    void (*receiving)(const struct host_stream *stream, const uint8_t *data, size_t length);

    struct host_disk disk; /* What the next open() finds. */
    const void *disk_start;
    size_t disk_start_bytes;  /* So many bytes are read from there, in place of the pattern. */
    uint64_t disk_cut_bytes;  /* Somebody has cut these off the end. */
    bool disk_takes_anything; /* Otherwise only the pattern and zeros may be written. */
    bool disk_cannot_allocate;
    bool ring_stalls; /* Its operations wait for host_ring_finish(). */
};

extern struct host host;

void host_start(void);
/* Every descriptor must have been closed. */
void host_finish(void);

struct host_fd *host_open(enum host_kind kind);
/* The open descriptor of that kind at `index`, modulo their number; NULL if there is none. */
struct host_fd *host_pick(enum host_kind kind, unsigned index);
/* Whether a wait on an epoll descriptor might return at once. */
bool host_has_news(void);

/* The far end of a stream. `fd` may be NULL. */
struct host_fd *host_open_stream(void);
void host_send(struct host_fd *fd, const void *literal, size_t literal_bytes, size_t size_bytes);
void host_make_room(struct host_fd *fd, size_t room_bytes);
void host_shut_down(struct host_fd *fd, int how);
/* A new caller, who at once sends `literal`. */
void host_call(struct host_fd *listener, const void *literal, size_t length, uint8_t filler);

const uint8_t *host_disk_pattern(uint64_t offset);
/* Finishes the waiting operation at `index`, modulo their number. False if there is none. */
bool host_ring_finish(unsigned index);
