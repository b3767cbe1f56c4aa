/* Commands that run with no host attached: see protocol/detached_protocol.h. */
#pragma once

#include "guest/init/channel.h"
#include "guest/init/init_loop.h"
#include "guest/init/kept_output.h"
#include "guest/init/launcher.h"
#include "guest/init/oom.h"

/* A task that is woken at each change of a command. The command is not freed while it has one. */
struct detached_reader {
    struct detached_reader *next;
    struct task *task;
};

struct detached {
    struct task task;
    struct detached *next;
    uint64_t id, tag;
    uint64_t ended_ns;
    bool has_ended;
    bool is_forgotten;              /* Too many have ended since. */
    struct wire_buffer description; /* An ENTRY with the fields that never change. */
    struct process process;
    struct oom_account oom;
    struct kept_output output;
    struct detached_reader *readers;
};

/* These two serve an EXEC with `detach`, and a LIST. */
int detached_start(struct channel *channel, const struct frame *request, struct error *err);
void detached_list(struct channel *channel);

/* With an `id` of 0, the latest; or if `must_run`, the latest that runs. NULL if there is none. */
struct detached *detached_find(uint64_t id, bool must_run, struct error *err);

void detached_signal(struct detached *command, int number);

void detached_add_reader(struct detached *command, struct detached_reader *reader);
void detached_remove_reader(struct detached *command, struct detached_reader *reader);
