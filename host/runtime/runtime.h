/* thimble-runtime's command line, as main.c has read it, and its verbs. See docs/runtime.md. */
#pragma once

#include "host/common/public_error.h"

/* What was not given is NULL, unless it has a default. */
struct runtime_call {
    const char *root, *log, *log_format, *policy, *systemd_cgroup;
    const char *bundle, *pid_file, *console_socket, *preserve_fds;
    const char *process, *detach, *tty, *cwd, *user;
    const char *all, *force, *format, *resources;
    const char **variables; /* Each --env, and then NULL. */
    const char *id;
    char **rest; /* The arguments after the ID, and then NULL. */
};

/* It returns the program's status, or -1. */
typedef int runtime_verb(const struct runtime_call *call, struct error *err);

runtime_verb runtime_create, runtime_exec;

/* container_verbs.c */
runtime_verb runtime_start, runtime_state, runtime_list, runtime_kill, runtime_delete, runtime_ps,
    runtime_pause, runtime_resume, runtime_update;

/* Removes all that is left of a container that has ended, or was never whole. */
struct container;
int runtime_destroy(struct container *container, struct error *err);

/* For a call of the library that has failed. Returns -1. */
static inline int error_import(struct error *err, const struct thimble_error *error)
{
    return error_coded(err, error->code, "%s", error->message);
}
