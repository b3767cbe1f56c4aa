/* The users and groups of the guest's root, which need not have /etc/passwd or /etc/group. */
#pragma once

#include "base/directory.h"
#include "base/error.h"

#define USER_GROUPS_MAX 64

struct user {
    struct owner owner;
    const char *home;              /* It lasts until the next look-up. */
    gid_t groups[USER_GROUPS_MAX]; /* Its own comes first, so that a set-ID program keeps it. */
    int group_count;
};

/* `text` is USER[:GROUP], each a name or a number; NULL or "" is root. */
int user_find(const char *text, struct user *user, struct error *err);
