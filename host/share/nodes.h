/* The nodes and handles that a guest holds. Nothing here touches the file system. */
#pragma once

#include "host/share/served.h"

#include <limits.h>

bool name_is_plain(const char *name);

/* The node of this file, if the guest knows it. In a pod's share, it takes a folder near it. */
struct share_node *node_of_file(const struct served *share, const struct share_node *near,
                                const struct stat *status);
bool node_is_at(const struct share_node *node, const struct share_node *parent, const char *name);

/*
 * Whether the file that is at the node's place is the node's. The guest's overlayfs cannot cope
 * with a name that comes to mean another node, so there a node goes over to the file that has
 * replaced its own, unless that is open.
 */
bool node_stands_for(const struct served *share, struct share_node *node,
                     const struct stat *status);
/* Tells, once, that an overlay's node for this name could not. `status` is NULL if it is gone. */
bool node_is_outlived(struct served *share, const struct share_node *parent, const char *name,
                      const struct stat *status);

/* A node with no place yet. It gets a new number if `id` is 0. NULL if there are too many. */
struct share_node *node_create(struct served *share, uint64_t id, struct file_identity identity,
                               struct file_identity key, mode_t type);
/* The guest is about to hear of this file, by this name. NULL if there are too many. */
struct share_node *node_look_up(struct served *share, struct share_node *parent, const char *name,
                                const struct stat *status);
void node_forget(struct served *share, struct share_node *node, uint64_t lookups);

/* The file has this name now. Returns false, and changes nothing, if that cannot be. */
bool node_move(struct served *share, struct share_node *node, struct share_node *parent,
               const char *name);
/* The file, which was as in `status`, has lost this name. */
void node_unlink(struct served *share, const struct share_node *parent, const char *name,
                 const struct stat *status);

/* Writes the path of the node, or of `name` in it, from the share's top. Sets *path to its start.
 */
int node_path(const struct served *share, const struct share_node *node, const char *name,
              char storage[PATH_MAX], const char **path);

/* Takes over `fd`. The handle gets a new number if `id` is 0. NULL if there are too many. */
struct share_handle *handle_create(struct served *share, uint64_t id, struct share_node *node,
                                   int fd, bool is_writable);
void handle_destroy(struct served *share, struct share_handle *handle);
