/*
 * What a pod's guest may see of the host: the folder "grants" of its lead, which is its one share.
 *
 * Roots and volumes are mounted on names in that folder, but only in the mount namespace of the
 * share's helper. So the host's own table of mounts never has them, and they end with the guest.
 * Removing a name takes its mount away. For a process with one thread.
 */
#pragma once

#include "host/runtime/container.h"

#include <sys/stat.h>

#define GRANT_NAME_BYTES 64

/* While it is open, no other container of the pod gains or loses a grant. */
struct grants {
    int folder_fd, helper_fd, own_namespace_fd;
    struct container *container;
    const struct container *lead;
    char path[PATH_MAX];
};

struct volume_grant {
    const char *source;
    bool is_read_only, has_submounts, follows_host;
    char name[GRANT_NAME_BYTES]; /* It is filled in. */
};

int grants_path(const struct container *lead, char path[PATH_MAX], struct error *err);

/* Close them also when this fails. */
int grants_open(struct grants *grants, struct container *container, const struct container *lead,
                pid_t helper_pid, struct error *err);
void grants_close(struct grants *grants);

/* These note the name in the container's state. */
int grants_add_root(struct grants *grants, const char *source, struct error *err);
/* Containers that have the same source get the same name, and so share its sockets and locks. */
int grants_add_volume(struct grants *grants, struct volume_grant *volume, struct error *err);
/* Makes `source`, which lies at `part` in the volume of that name, read-only there too. */
int grants_protect(struct grants *grants, const char *name, const char *part, const char *source,
                   struct error *err);
void grant_name_of(const struct stat *source, char name[GRANT_NAME_BYTES]);

/* Takes away what only this container has used. */
void grants_release(struct container *container, const struct container *lead);

/* The files of protocol/pod.h. */
int grants_put_file(const struct container *lead, const char *key, const char *suffix,
                    const void *bytes, size_t length, struct error *err);
int grants_put_json(const struct container *lead, const char *key, const json_t *json,
                    struct error *err);
void grants_remove_file(const struct container *lead, const char *key, const char *suffix);
