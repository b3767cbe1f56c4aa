/* A guest's shared folders, as its options grant them. */
#pragma once

#include "host/common/settings.h"
#include "protocol/share.h"

struct share_grant {
    const char *text; /* The value of --volume. */
    char *guest_path;
    enum share_mode mode;
    bool is_file;
    uint32_t port;
    int fd; /* Until the helper has it. */
};

struct share_plan {
    struct share_grant items[SHARES_MAX]; /* Outer ones first. */
    size_t count;
    /* These two come with the helper, and so are there only if there is a share. */
    int channel_fd;
    int versions_fd; /* See host/common/versions.h. */
};

int share_plan_make(struct share_plan *plan, const struct settings *settings, bool is_fork,
                    struct error *err);
bool share_plan_any_writable(const struct share_plan *plan);
/* Adds a "protect" for each part of an rw share that another share covers to make it read-only. */
void share_plan_add_protections(const struct share_plan *plan, struct wire_buffer *settings);

/* Adds the keys of protocol/share.h to a SETUP or a SHARES, but for the time. */
void share_plan_add_mounts(const struct share_plan *plan, const char *user, bool is_fork,
                           struct wire_buffer *request);

/* For a job: has the helper write what forks inherit into their snapshot, and waits for that. */
int share_plan_save(const struct share_plan *plan, int directory_fd, struct error *err);
/* Opens that, for one share. -1 if the parent had no such share. */
int share_plan_open_saved(const struct share_grant *grant, int directory_fd);
