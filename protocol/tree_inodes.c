#include "protocol/tree_inodes.h"

#include <search.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

struct inode_entry {
    uint64_t key[2];
    char note[];
};

static int compare_keys(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct inode_entry));
}

int inode_table_add(struct inode_table *table, const struct stat *status, const char *note)
{
    struct inode_entry *entry = malloc(sizeof(*entry) + strlen(note) + 1);

    if (!entry)
        return -1;
    *entry = (struct inode_entry){{status->st_dev, status->st_ino}};
    memcpy(entry->note, note, strlen(note) + 1);

    struct inode_entry **kept = tsearch(entry, &table->root, compare_keys);
    if (!kept || *kept != entry)
        free(entry);
    return kept ? 0 : -1;
}

const char *inode_table_find(const struct inode_table *table, const struct stat *status)
{
    struct inode_entry wanted = {{status->st_dev, status->st_ino}};
    struct inode_entry **found = tfind(&wanted, &table->root, compare_keys);

    return found ? (*found)->note : NULL;
}

void inode_table_free(struct inode_table *table)
{
    tdestroy(table->root, free);
    table->root = NULL;
}
