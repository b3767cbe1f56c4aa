/*
 * Gives out the numbers by which a guest knows things. A number is its own place in the table, so
 * that no guest can make a search slow. None is used twice, and another table's are unlikely to be
 * among them, so a number from before a restore finds nothing.
 */
#pragma once

#include "base/util.h"

/* Every new number has it, since FUSE gives the lowest ones a meaning. */
#define NEW_ID_BIT BIT(62)

/* An item begins with its number, a uint64_t. Set `next` to a random number, and zero the rest. */
struct id_table {
    uint64_t next;
    uint64_t **slots;
    size_t size, count;
};

void *id_table_find(const struct id_table *table, uint64_t id);
/* Gives the item a new number. These two return false if memory ran out. */
bool id_table_add(struct id_table *table, uint64_t *item);
/* The item keeps its number. It fails too if that takes more than `most_slots`. */
bool id_table_put(struct id_table *table, uint64_t *item, size_t most_slots);
void id_table_remove(struct id_table *table, uint64_t id);
