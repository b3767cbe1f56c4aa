/*
 * One shared folder or file, as thimble-share serves it. The helper has one thread. Here and in the
 * other headers of this folder, a function that can fail returns a negative errno.
 */
#pragma once

#include "host/common/path_rules.h"
#include "host/share/id_table.h"
#include "protocol/share.h"

#include <dirent.h>
#include <sys/queue.h>
#include <sys/stat.h>

/* Of all of a guest's shares together. A folder that is being listed holds a large buffer. */
#define SHARE_HANDLES_MAX  65536
#define SHARE_LISTINGS_MAX 2048
/* A request's own descriptors, and those of a search for guarded files. */
#define SHARE_SPARE_FDS 512

/* The node of a shared file. Its number is fixed, so that the guest's mount outlasts a helper. */
#define SHARE_FILE_ID 2
/* An answer that is longer does no harm if it is worked out twice. */
#define SHARE_KEPT_ANSWER_BYTES 256
#define SHARE_SENT_BACK_MAX     64

/* What the shares of one guest have in common. */
struct share_host {
    struct path_rules rules;
    int own_fds_fd;  /* /proc/self/fd */
    int reports_fd;  /* -1 if changes are not to be reported. */
    int versions_fd; /* See host/common/versions.h. */
    uid_t uid;
    gid_t gid;
    bool is_pod; /* Files keep their owners, and each name at the top is a mount of its own. */
    size_t nodes_left, handles_left, listings_left, versions_left;
};

struct file_identity {
    uint64_t device, inode;
};

/* A file that the guest knows. It holds no descriptor, and is found anew by its path each time. */
struct share_node {
    uint64_t id;
    struct file_identity identity;
    struct file_identity key; /* By which it is found: the identity, or in an overlay the place. */
    mode_t type;
    bool is_fixed;             /* It is in a container's root, where nothing changes. */
    struct share_node *parent; /* With `name`, where it was last seen. NULL if it is gone there. */
    char *name;
    uint64_t lookups; /* As FUSE counts them. */
    size_t children;
    LIST_HEAD(, share_handle) handles;
    struct share_node *next_in_bucket;

    off_t told_bytes;        /* The size that the guest believes; -1 if it has set that itself. */
    uint64_t opened_version; /* The version_key() of the content that it may have cached. */
    uint64_t reported_ns;
    nlink_t vetted_links; /* With so many names, it has the guard below through the others. */
    enum path_guard linked_guard;
};

struct share_handle {
    uint64_t id;
    struct share_node *node;
    LIST_ENTRY(share_handle) of_node;
    int fd;
    bool is_writable, has_written;
    DIR *listing;                 /* Of a folder; it owns `fd`. */
    const struct dirent *pending; /* It was read from that, and has not been sent. */
    uint64_t position;
};

struct guarded_file {
    struct file_identity identity;
    enum path_guard guard;
};

/* The files that a rule covers under any of their names; see hard_links.h. */
struct guarded_files {
    struct guarded_file *items;
    size_t count, capacity;
    uint64_t searched_ns; /* 0 before the first search. */
    bool is_incomplete;
};

struct kept_answer {
    uint64_t unique, length;
    uint8_t bytes[SHARE_KEPT_ANSWER_BYTES];
};

struct served {
    struct share_host *host;
    unsigned index;
    enum share_mode mode;
    int top_fd;
    bool is_file;
    struct path_state at_top;
    uint32_t uid, gid; /* These three are as the guest says. */
    uint64_t since_ns;

    struct share_node *root;
    struct id_table nodes, handles;
    struct share_node **buckets; /* The nodes by their identity. */
    size_t bucket_count;
    struct guarded_files guarded;
    struct kept_answer answers[SHARE_WINDOW];
    unsigned next_answer;
    uint32_t
        sent_back[SHARE_SENT_BACK_MAX]; /* The threads whose last open was; see serve_open(). */
    unsigned next_sent_back;
};

/* Set the first four members, and zero the rest. */
int served_open(struct served *share, const char *guest_path);
void served_close(struct served *share);

static inline struct file_identity identity_of(const struct stat *status)
{
    return (struct file_identity){status->st_dev, status->st_ino};
}

static inline bool identity_equals(struct file_identity a, struct file_identity b)
{
    return a.device == b.device && a.inode == b.inode;
}

/* A system call's result, as this folder's functions give it. */
static inline int or_errno(long result)
{
    return result < 0 ? -errno : (int)result;
}
