/*
 * Work that a snapshot must not disturb. It prints "progress" each time that every kind has done
 * another round, and ends at the first wrong result.
 */
#include "tests/system/guest/probe.h"

#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#define BLOCK_BYTES (16 << 10)
#define DISK_BLOCKS 16
#define FLOAT_STEPS 100000

enum worker {
    FLOAT_ONE,
    FLOAT_TWO,
    DISK,
    TCP,
    VSOCK,
    WORKERS
};

struct endure_progress {
    sem_t done;
    atomic_bool wanted;
};

typedef double lanes __attribute__((vector_size(32)));

#ifdef __x86_64__
#define WIDEST_REGISTERS __attribute__((target_clones("avx", "default")))
#else
#define WIDEST_REGISTERS
#endif

static _Alignas(4096) uint64_t expected[BLOCK_BYTES / 8], actual[BLOCK_BYTES / 8];

static void report(struct endure_progress *progress)
{
    if (atomic_exchange(&progress->wanted, false))
        sem_post(&progress->done);
}

/* It lives in vector registers all along, and never forgets an error. */
WIDEST_REGISTERS static double turn(double angle)
{
    lanes x = {1, 2, 3, 4}, y = {5, 6, 7, 8};

    for (int i = 0; i < FLOAT_STEPS; i++) {
        x -= angle * y;
        y += angle * x;
    }
    return x[0] + x[1] + x[2] + x[3];
}

static _Noreturn void work_float(struct endure_progress *progress, double seed)
{
    volatile double angle = seed;
    double first = turn(angle);

    for (;; report(progress))
        if (turn(angle) != first)
            errx(1, "a floating-point result changed");
}

static void fill(uint64_t round)
{
    for (size_t i = 0; i < BLOCK_BYTES / 8; i++)
        expected[i] = ((round << 20) + i) * 0x9e3779b97f4a7c15;
}

static void compare(const char *what, uint64_t round)
{
    if (memcmp(expected, actual, BLOCK_BYTES) != 0)
        errx(1, "wrong %s data in round %" PRIu64, what, round);
}

/* Each block is read back just before it is written again, many rounds later. */
static _Noreturn void work_disk(struct endure_progress *progress, const char *path)
{
    int fd = open(path, O_RDWR | O_DIRECT);

    for (uint64_t round = 0;; round++, report(progress)) {
        off_t offset = (off_t)(round % DISK_BLOCKS * BLOCK_BYTES);

        if (round >= DISK_BLOCKS) {
            fill(round - DISK_BLOCKS);
            if (pread(fd, actual, BLOCK_BYTES, offset) != BLOCK_BYTES)
                err(1, "read %s", path);
            compare("disk", round);
        }
        fill(round);
        if (pwrite(fd, expected, BLOCK_BYTES, offset) != BLOCK_BYTES)
            err(1, "write %s", path);
    }
}

/* A restore resets vsock connections, so that kind takes the round up again on a new one. */
static _Noreturn void work_echo(struct endure_progress *progress, const char *text,
                                bool may_reconnect)
{
    struct endpoint endpoint = endpoint_parse(text, true);
    int fd = endpoint_open(&endpoint);

    for (uint64_t round = 0;; round++, report(progress)) {
        fill(round);
        while (send(fd, expected, BLOCK_BYTES, MSG_NOSIGNAL) != BLOCK_BYTES ||
               recv(fd, actual, BLOCK_BYTES, MSG_WAITALL) != BLOCK_BYTES) {
            if (!may_reconnect)
                err(1, "%s broke in round %" PRIu64, text, round);
            close(fd);
            fd = endpoint_open(&endpoint);
        }
        compare(text, round);
    }
}

static void on_worker_exit(int number)
{
    _exit(number);
}

void endure_run(const char *disk, const char *tcp_echo, const char *vsock_echo)
{
    struct endure_progress *progress =
        mmap(NULL, WORKERS * sizeof *progress, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
             -1, 0);

    signal(SIGCHLD, on_worker_exit);
    for (enum worker worker = 0; worker < WORKERS; worker++) {
        sem_init(&progress[worker].done, 1, 0);
        if (fork() != 0)
            continue;
        if (worker == DISK)
            work_disk(&progress[worker], disk);
        if (worker == TCP || worker == VSOCK)
            work_echo(&progress[worker], worker == TCP ? tcp_echo : vsock_echo, worker == VSOCK);
        work_float(&progress[worker], 0.01 * (worker + 1));
    }
    for (;;) {
        for (enum worker worker = 0; worker < WORKERS; worker++)
            progress[worker].wanted = true;
        for (enum worker worker = 0; worker < WORKERS; worker++)
            sem_wait(&progress[worker].done);
        dprintf(STDOUT_FILENO, "progress\n");
    }
}
