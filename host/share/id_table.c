#include "host/share/id_table.h"

#define FIRST_SIZE 64

static uint64_t **slot_of(const struct id_table *table, uint64_t id)
{
    return &table->slots[id & (table->size - 1)];
}

/* Numbers that differ in their low bits still do with one bit more. */
static bool grow(struct id_table *table)
{
    struct id_table larger = *table;

    larger.size = table->size ? 2 * table->size : FIRST_SIZE;
    larger.slots = calloc(larger.size, sizeof(*larger.slots));
    if (!larger.slots)
        return false;
    for (size_t i = 0; i < table->size; i++) {
        if (table->slots[i])
            *slot_of(&larger, *table->slots[i]) = table->slots[i];
    }
    free(table->slots);
    *table = larger;
    return true;
}

void *id_table_find(const struct id_table *table, uint64_t id)
{
    uint64_t *item = table->size ? *slot_of(table, id) : NULL;

    return item && *item == id ? item : NULL;
}

bool id_table_add(struct id_table *table, uint64_t *item)
{
    if (2 * table->count >= table->size && !grow(table))
        return false;
    do
        *item = table->next++ | NEW_ID_BIT;
    while (*slot_of(table, *item));
    return id_table_put(table, item, table->size);
}

bool id_table_put(struct id_table *table, uint64_t *item, size_t most_slots)
{
    while (!table->size || *slot_of(table, *item)) {
        if (table->size >= most_slots || id_table_find(table, *item) || !grow(table))
            return false;
    }
    *slot_of(table, *item) = item;
    table->count++;
    return true;
}

void id_table_remove(struct id_table *table, uint64_t id)
{
    *slot_of(table, id) = NULL;
    table->count--;
}
