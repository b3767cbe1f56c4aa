/*
 * The only way from a node or a name to the host's files, and where the rules are enforced.
 *
 * Every request resolves its path anew from the share's top, in one call that follows no link and
 * stays beneath the top. So no folder that has been moved out, or behind a rule, stays in reach.
 * The file that is found must be the node's own; if not, ESTALE has the guest look it up again.
 */
#pragma once

#include "host/share/nodes.h"

enum place_access {
    PLACE_READ,
    PLACE_WRITE,
};

/* Its descriptor is O_PATH, which opens nothing, so it is safe for a FIFO or a device too. */
struct place {
    int fd;
    struct stat status;
    struct path_state state;
};

/* A name in a folder, which need not exist. */
struct place_entry {
    struct place folder;
    struct share_node *parent;
    const char *name;
    struct path_state state;
    bool exists;
    struct stat status;
};

static inline void place_close(struct place *place)
{
    close_fd(&place->fd);
}

static inline void place_close_entry(struct place_entry *entry)
{
    close_fd(&entry->folder.fd);
}

/* The functions below set the descriptor also when they fail. */
#define AUTO_PLACE __attribute__((cleanup(place_close)))
#define AUTO_ENTRY __attribute__((cleanup(place_close_entry)))

int place_find(struct served *share, struct share_node *node, enum place_access access,
               struct place *place);

/* To read, a hidden name is ENOENT. To write, it is EACCES, whether or not it exists. */
int place_find_entry(struct served *share, struct share_node *parent, const char *name,
                     enum place_access access, struct place_entry *entry);

/* Whether the guest may know of a name that was listed in `folder`. Fills `status` if so. */
bool place_shows(struct served *share, const struct place *folder, const char *name,
                 struct stat *status);

/* Opens a regular file or a folder, and nothing else. `flags` are a guest's. Fills `status`. */
int place_open(struct served *share, struct share_node *node, uint32_t flags, struct stat *status);
int place_reopen(const struct served *share, int fd, int flags);

/* The name of a descriptor in `own_fds_fd`, for the calls that take no O_PATH descriptor. */
struct fd_name {
    char text[sizeof("2147483647")];
};
struct fd_name place_name(int fd);
