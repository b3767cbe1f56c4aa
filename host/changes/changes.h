/*
 * What a guest has changed in an overlay share: receives it, compares it with the host's files, and
 * applies it or writes it as a patch. All that the guest sends is treated as a hostile archive. Any
 * thread.
 */
#pragma once

#include "host/common/path_rules.h"
#include "host/common/volume.h"

#include <sys/stat.h>

enum change_kind {
    CHANGE_ADDED,
    CHANGE_MODIFIED,
    CHANGE_DELETED,
};

/* Something in the guest's layer, or a change that follows from it. */
struct change {
    char *path;                  /* From the share's top. */
    mode_t mode;                 /* With the type. For a deletion, that of what is deleted. */
    uint64_t offset, size_bytes; /* Of a file's content or a link's target, in the spool. */
    uint64_t state_key;          /* Stands for those three. */
    enum change_kind kind;
    bool is_whole;     /* Of a folder: see protocol/share.h. */
    bool is_new;       /* Of a folder: the host has none. */
    bool was_moved;    /* Of a folder: the host's has come there since, with files that seem old. */
    bool is_guarded;   /* By --hide or --protect, and so never applied. */
    bool conflicts;    /* The host's file has changed, and the guest has not read that version. */
    uint64_t host_key; /* Stands for the host's file, as it was compared; 0 for none. */
};

struct change_list {
    struct change *items;
    size_t count, capacity, path_bytes;
};

/* Set the first five members and zero the rest. */
struct changes {
    const struct volume *volume;
    const struct path_rules *rules;
    int versions_fd; /* See host/common/versions.h. */
    int spool_fd;    /* An empty file. */
    int top_fd;      /* From changes_open_top(). It is closed by changes_free(). */

    const char *file_name; /* If one file is shared: its name in `top_fd`. */
    uint64_t since_ns;
    struct change_list layer;
    struct change_list list; /* By path. A deletion comes before what takes its place. */
};

int changes_open_top(struct changes *changes, struct error *err);
void changes_free(struct changes *changes);

/* Holds a whole CHANGES on `link`, and fills `layer`. */
int changes_receive(struct changes *changes, struct wire_link *link, uint64_t max_bytes,
                    struct error *err);
/* Fills `list`. */
int changes_compare(struct changes *changes, struct error *err);

/* Both leave out what is guarded. A conflict is for the caller to refuse. */
int changes_apply(const struct changes *changes, struct error *err);
/* `scratch_fd` is an empty folder, which the caller removes. Returns as thimble_diff_patch(). */
int changes_write_patch(const struct changes *changes, int scratch_fd, int output_fd,
                        struct error *err);

/* For the files of this folder. */

/* Adds a copy of `change`, with this path. Earlier items may move. */
struct change *change_list_add(struct change_list *list, struct change change, const char *folder,
                               const char *name, struct error *err);
void change_list_sort(struct change_list *list);

/* Opens the folder that holds `path`, as O_PATH, and sets *name. Sets errno on failure. */
int change_open_folder(int top_fd, const char *path, bool makes_missing, const char **name);
/* Makes a file or a link by a new name, from `size_bytes` of `from_fd`. Sets errno on failure. */
int change_create(int folder_fd, const char *name, const struct change *change, int from_fd);

uint64_t change_path_key(const struct changes *changes, const char *path);
/* Unlike version_key(), it stays the same when another of the file's names is removed. */
uint64_t change_host_key(const struct stat *status);
