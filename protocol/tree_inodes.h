/* The files that a copy has met, by device and inode number. Any thread. */
#pragma once

#include <sys/stat.h>

/* Starts zeroed. */
struct inode_table {
    void *root;
};

/* Keeps a copy of `note`. Returns -1 and sets errno if memory runs out. */
int inode_table_add(struct inode_table *table, const struct stat *status, const char *note);
/* The file's note, or NULL. */
const char *inode_table_find(const struct inode_table *table, const struct stat *status);
void inode_table_free(struct inode_table *table);
