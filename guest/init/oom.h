/* Learns from the kernel's log what was killed for lack of memory, and whose process that was. */
#pragma once

#include "protocol/wire.h"

/* The kernel's name for a process, of 15 bytes, each of which its log may write as \xNN. */
#define OOM_NAME_BYTES 64

/* A command that is to be told. Its owner sets `pid` and `cgroup_number`. */
struct oom_account {
    struct oom_account *next;
    pid_t pid;
    uint64_t cgroup_number;
    char victim[OOM_NAME_BYTES]; /* The first that was killed, or empty. */
};

/* Call it once, after system_prepare(). */
void oom_watch(void);

void oom_open_account(struct oom_account *account);
/* Brings `victim` up to date, for the last time. */
void oom_close_account(struct oom_account *account);

/* Adds, as values of `key`, the victims since the last call that were in no account. */
void oom_take_others(struct wire_buffer *frames, const char *key);
