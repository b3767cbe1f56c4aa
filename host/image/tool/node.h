/*
 * The names of a tree. One hash table finds them all, so a wide directory costs no more for each
 * name than a narrow one. A directory is sorted only when it is listed.
 */
#pragma once

#include "base/util.h"

struct node {
    struct node *parent;
    struct inode *inode; /* NULL once it is whited out. */
    struct node *children, *sibling;
    bool is_sorted;
    uint32_t path_bytes;
    unsigned layer;  /* The last to hold it. */
    unsigned pruned; /* The last to hide what earlier ones had here. */
    /* A name is filed under its directory's `family`, which is renewed when that is emptied. */
    uint32_t family, filed_under;
    uint32_t hash;
    struct node *next_in_bucket;
    const char *name;
};

struct node_table {
    struct node **buckets;
    size_t bucket_count, node_count;
    uint32_t last_family;
    uint64_t seed; /* So that an archive cannot choose names that collide. */
};

/* It may be whited out. */
struct node *node_find(const struct node_table *table, const struct node *parent, const char *name);

/* `node` has its parent and its name, which must be new there. Sets errno on failure. */
int node_add(struct node_table *table, struct node *node);

void node_drop_children(struct node *directory);

/* Visits what a directory holds, in order of name, until a visit returns other than 0. */
int node_list(struct node *directory, int (*visit)(struct node *node, void *context),
              void *context);
