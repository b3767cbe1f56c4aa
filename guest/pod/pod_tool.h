/* The parts of thimble-pod. Each verb of protocol/pod.h gets the arguments that follow its name. */
#pragma once

#include "base/error.h"
#include "protocol/pod.h"

#include <sys/types.h>

#define CGROUP_MOUNT   "/sys/fs/cgroup"
#define OOM_SCORE_PATH "/proc/self/oom_score_adj"

/* It returns the program's status, or -1. */
typedef int pod_verb(char **arguments, struct error *err);
pod_verb pod_create, pod_exec, pod_await, pod_link, pod_finish, pod_ps, pod_connect;

/* pod_bundle.c */

struct pod_path {
    char text[256];
};
struct pod_path pod_path(const char *format, ...) PRINTF_LIKE(1);

/* Reads the start of a file as a string, which is empty if there is none. Returns its length. */
size_t pod_read(const char *path, char *text, size_t size_bytes);

/* Runs crun with these arguments, which end with NULL. On failure, `err` has what it logged. */
int pod_run_crun(const char *key, const char *const *arguments, struct error *err);

void pod_remove_folder(const char *key);

/* In the working directory. */
int pod_mount_root(const char *key, struct error *err);
/* Containers that name the same one share it. */
int pod_mount_shared_memory(const char *name, const char *size_bytes, struct error *err);

/* pod_terminal.c: joins this process's terminal to the one that crun makes in a container. */

struct pod_terminal {
    int master_fd; /* -1 if there is none, or no longer. */
    size_t start, end;
    char input[4096];
};

/* Returns the listener for crun's --console-socket. */
int pod_terminal_listen(const char *path, struct error *err);
int pod_terminal_accept(struct pod_terminal *terminal, int listener_fd, struct error *err);
void pod_terminal_resize(const struct pod_terminal *terminal);
/* Carries bytes both ways until `other_fd` is readable. */
void pod_terminal_carry(struct pod_terminal *terminal, int other_fd);
/* Passes on the output that is left. */
void pod_terminal_drain(struct pod_terminal *terminal);
