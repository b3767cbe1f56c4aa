/* One FUSE request, after requests.c has checked its form; and the functions that carry them out.
 */
#pragma once

#include "host/share/place.h"

struct operation {
    struct served *share;
    struct fuse_in_header header;
    struct share_node *node;
    struct share_handle *handle; /* For a request that has one. It is the node's. */
    union {
        uint64_t handle_id; /* Wherever the table says that there is one, it comes first. */
        struct share_hello hello;
        struct fuse_init_in init;
        struct fuse_forget_in forget;
        struct fuse_batch_forget_in batch_forget;
        struct fuse_setattr_in setattr;
        struct fuse_mknod_in mknod;
        struct fuse_mkdir_in mkdir;
        struct fuse_rename2_in rename;
        struct fuse_link_in link;
        struct fuse_open_in open;
        struct fuse_create_in create;
        struct fuse_read_in read;
        struct fuse_write_in write;
        struct fuse_fsync_in fsync;
        struct fuse_fallocate_in fallocate;
        struct fuse_lseek_in lseek;
    } in;
    const char *names[2];
    const uint8_t *data; /* What follows all that. */
    size_t data_bytes;

    uint8_t *answer; /* It has room for SHARE_TRANSFER_BYTES. */
    size_t answer_bytes;
};

typedef int operation_function(struct operation *operation);

/* answers.c. These return 0 or a negative errno, for their caller to return. */
int answer_add(struct operation *operation, const void *bytes, size_t length);
int answer_attributes(struct operation *operation, const struct stat *status);
/* Counts as a lookup. Sets *node, unless that is NULL. */
int answer_entry(struct operation *operation, const char *name, const struct stat *status,
                 struct share_node **node);
uint64_t guest_inode(const struct served *share, struct file_identity identity);

/* Tells the keeper what was done to `node`, or to `name` in it; and for a rename, where it went. */
void report_change(const struct served *share, const char *what, struct share_node *node,
                   const char *name, const struct place_entry *to);

/* serve_names.c */
operation_function serve_lookup, serve_readlink, serve_symlink, serve_mknod, serve_mkdir,
    serve_remove, serve_rename, serve_link;

/* serve_attributes.c */
operation_function serve_getattr, serve_setattr, serve_statfs;
/* What is left of a guest's mode on the host. */
mode_t safe_mode(uint32_t mode, mode_t type);
/* In a pod's share, gives a new file to the user who asked for it. */
void give_to_maker(const struct operation *operation, const struct place_entry *entry);

/* serve_files.c */
operation_function serve_open, serve_create, serve_release, serve_read, serve_write, serve_fsync,
    serve_fallocate, serve_lseek;

/* serve_listing.c */
operation_function serve_readdir;
