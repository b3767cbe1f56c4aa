/*
 * Slow work, in a child process. The work is plain blocking code on a copy of the keeper's memory,
 * with only the descriptors that it names. It ends when the keeper does. A job that is stuck in the
 * host's kernel, as on a frozen file system, holds up nothing but whoever chooses to wait for it.
 */
#pragma once

#include "host/common/reactor.h"
#include "host/keeper/life.h"

#define JOB_FDS_MAX 40

struct job_task {
    void *context;
    int (*work)(void *context, int channel_fd, struct error *err);
    /*
     * Both or neither. They run in a process of their own around the work's, so that clean_up()
     * follows a successful prepare() however the work ends, and however the keeper does.
     */
    int (*prepare)(void *context, struct error *err);
    void (*clean_up)(void *context, bool succeeded);
    int fds[JOB_FDS_MAX];
    size_t fd_count;
};

struct job {
    struct reactor *reactor;
    struct step_listener *listener;
    struct child child;
    struct fd_watch channel;
    bool is_awaited, is_discarded;
    struct error failure; /* Its message is empty if there is none. */
};

/* A child that lingers must not keep the guest's locks, sockets or monitor alive. Sorts `fds`. */
void close_other_fds(int *fds, size_t count);

void job_init(struct job *job, struct reactor *reactor, struct step_listener *listener);

/* These two are pending until the job reaches its next checkpoint, or ends. */
enum step_result job_start(struct job *job, struct job_task *task, struct error *err);
enum step_result job_proceed(struct job *job, struct error *err);

/* Ends the job, and is pending until it has cleaned up. */
enum step_result job_discard(struct job *job);
/* Ends the job, and reports nothing more. */
void job_abandon(struct job *job);

/* In the work: waits for job_proceed(). */
int job_checkpoint(int channel_fd, struct error *err);
