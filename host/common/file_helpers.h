/* Files and directories that someone else may have tampered with. Any thread. */
#pragma once

#include "base/error.h"

#include <dirent.h>

/* Removes `name` and all below it, at any depth, following no link. Sets errno on failure. */
int remove_tree(int parent_fd, const char *name);

/* Opens a directory that is no link. Sets errno on failure. */
int open_directory(int parent_fd, const char *name);

/* Lists a directory without taking over its descriptor. next_entry() leaves out "." and "..". */
DIR *list_directory(int directory_fd);
const char *next_entry(DIR *listing);

/* Makes or empties a private file that is no link, and opens it for writing. Sets errno. */
int create_empty(int directory_fd, const char *name);

/* For work that is due now and then: an empty file has the time at which it was last done. */
void stamp(int directory_fd, const char *name);
bool is_recent(int directory_fd, const char *name, time_t age_s);

/* Opens for reading what must be a regular file, and no link. Sets errno on failure. */
int open_regular(int directory_fd, const char *name, struct error *err);

/*
 * Makes the empty file `to_fd` a copy of a file or block device: by reflink where the file system
 * has that, and otherwise leaving holes as they are. Sets errno on failure.
 */
int clone_file(int from_fd, int to_fd);

/* Connects a non-blocking socket of `type` to what must be a socket, and no link. Sets errno. */
int connect_at(int directory_fd, const char *name, int type);
