/* Learns from the kernel's log what was killed for lack of memory, and whose process that was. */
#pragma once

#include "guest/init/cgroup.h"

/* The kernel's name for a process, of 15 bytes, each of which its log may write as \xNN. */
#define OOM_NAME_BYTES 64

/* A command that is to be told. */
struct oom_account {
    struct oom_account *next;
    pid_t pid;
    uint64_t cgroup_number;
    bool is_limited;
    /* Set for a detached command, which hears at once of each victim that is surely its own. */
    void (*on_victim)(struct oom_account *account, const char *name);
    char victim[OOM_NAME_BYTES]; /* The first that was killed, or empty. */
    bool was_at_limit;           /* That was the doing of the command's own limit. */
};

/* Call it once, after system_prepare(). */
void oom_watch(void);

void oom_open_account(struct oom_account *account, pid_t pid, const struct cgroup *cgroup);
/* Brings `victim` up to date, for the last time. */
void oom_close_account(struct oom_account *account);

/* Adds, as values of `key`, the victims since the last call that were in no account. */
void oom_take_others(struct wire_buffer *frames, const char *key);
