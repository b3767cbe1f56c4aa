/*
 * What device code learns and does, as one sequence for each device. The linker leads that code's
 * calls through the wrappers of this folder, which serve both directions: the recorder makes the
 * call and writes down the answer, and the player takes the answer from a trace. For the thread
 * that is running the device's code.
 */
#pragma once

#include "base/wrap.h"
#include "devices/vsock.h"
#include "tools/trace/format.h"
#include "virtio/backend.h"

#define TAPE_FDS_MAX (VSOCK_CONNECTIONS_MAX + 16)
/* From here on, descriptors that only the player hands out. No process can have these. */
#define TAPE_FIRST_FALSE_FD (1 << 30)

struct tape {
    struct virtio_device *device;
    struct shadow_ring *ring;
    /* Descriptors go by their place in this table, which is the same in every run. */
    struct tape_fd {
        bool open, watched;
        int fd;
        epoll_data_t watch;
    } fds[TAPE_FDS_MAX];
    unsigned fds_used;
};

/* That of the device whose code the thread is running. While it is NULL, calls go to the host. */
extern _Thread_local struct tape *tape;

/* The recorder and the player each define these three. */

extern const bool tape_is_live;
/* Writes the record down; or compares its outputs with the trace's and fills in its inputs. */
void tape_exchange(struct record *record);
/* For an input that no host could have given. The player does not return. */
void tape_refuse(const char *reason);

/* The result of a call that only the recorder makes, with the tape set aside. */
#define IF_LIVE(call)                                                                              \
    ({                                                                                             \
        struct tape *aside = tape;                                                                 \
        tape = NULL;                                                                               \
        long live_result = tape_is_live ? (call) : 0;                                              \
        tape = aside;                                                                              \
        live_result;                                                                               \
    })

/* Exchanges a record whose only input is a count, and returns that. */
unsigned tape_count(enum record_type type, unsigned count, unsigned most);
/* Refuses all but a negative errno, or a number up to `most`. */
void tape_check_result(int64_t result, uint64_t most);

/* The place of `fd` in the table, to which it is added if it is new. */
int64_t tape_name(int fd);
/* A descriptor for the player to hand out. */
int tape_false_fd(void);
/* Before a disk is swapped, which changes descriptors behind the tape's back. */
void tape_forget_files(void);

/* The first `length` bytes of the parts, which the host has taken, or has filled. */
void tape_send(const struct iovec *parts, int count, uint64_t length);
void tape_receive(const struct iovec *parts, int count, uint64_t length);
uint64_t tape_size_of(const struct iovec *parts, int count);

/* One turn of the device. Returns its fault, if it had one. */
const char *tape_turn(void);
/* ring.c: shows the device what has finished on its ring. */
void tape_reap(void);
