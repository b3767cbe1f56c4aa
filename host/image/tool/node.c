#include "host/image/tool/node.h"

#include <string.h>
#include <sys/random.h>

#define FIRST_BUCKET_COUNT 256
#define GOLDEN_RATIO       UINT64_C(0x9e3779b97f4a7c15)
#define HALF_BITS          32

static uint32_t hash_name(const struct node_table *table, uint32_t family, const char *name)
{
    uint64_t hash = (table->seed ^ family) * GOLDEN_RATIO;

    for (; *name; name++)
        hash = (hash ^ hash >> HALF_BITS ^ (uint8_t)*name) * GOLDEN_RATIO;
    return (uint32_t)(hash >> HALF_BITS);
}

struct node *node_find(const struct node_table *table, const struct node *parent, const char *name)
{
    if (!parent->children)
        return NULL;
    uint32_t hash = hash_name(table, parent->family, name);
    struct node *node = table->buckets[hash % table->bucket_count];
    while (node && (node->hash != hash || node->filed_under != parent->family ||
                    strcmp(node->name, name) != 0))
        node = node->next_in_bucket;
    return node;
}

static void file_node(struct node **buckets, size_t bucket_count, struct node *node)
{
    node->next_in_bucket = buckets[node->hash % bucket_count];
    buckets[node->hash % bucket_count] = node;
}

static int grow(struct node_table *table)
{
    size_t count = table->buckets ? 4 * table->bucket_count : FIRST_BUCKET_COUNT;

    if (!table->buckets && getrandom(&table->seed, sizeof(table->seed), 0) < 0)
        return -1;
    struct node **buckets = calloc(count, sizeof(*buckets));
    if (!buckets)
        return -1;
    for (size_t i = 0; table->buckets && i < table->bucket_count; i++) {
        for (struct node *next, *node = table->buckets[i]; node; node = next) {
            next = node->next_in_bucket;
            file_node(buckets, count, node);
        }
    }
    free(table->buckets);
    table->buckets = buckets;
    table->bucket_count = count;
    return 0;
}

int node_add(struct node_table *table, struct node *node)
{
    struct node *parent = node->parent;

    if (table->node_count == table->bucket_count && grow(table) < 0)
        return -1;
    if (!parent->children)
        parent->family = ++table->last_family;
    node->filed_under = parent->family;
    node->hash = hash_name(table, parent->family, node->name);
    file_node(table->buckets, table->bucket_count, node);
    table->node_count++;
    node->sibling = parent->children;
    parent->children = node;
    parent->is_sorted = false;
    return 0;
}

void node_drop_children(struct node *directory)
{
    directory->children = NULL;
}

static struct node *merge(struct node *one, struct node *other)
{
    struct node *first = NULL, **end = &first;

    while (one && other) {
        struct node **lesser = strcmp(one->name, other->name) < 0 ? &one : &other;

        *end = *lesser;
        end = &(*lesser)->sibling;
        *lesser = *end;
    }
    *end = one ?: other;
    return first;
}

/* Takes up to 2 to the power of `order` nodes from *rest, and returns them in order. */
static struct node *sort_some(struct node **rest, unsigned order)
{
    struct node *sorted = *rest;

    if (!sorted)
        return NULL;
    *rest = sorted->sibling;
    sorted->sibling = NULL;
    for (unsigned done = 0; done < order && *rest; done++)
        sorted = merge(sorted, sort_some(rest, done));
    return sorted;
}

int node_list(struct node *directory, int (*visit)(struct node *node, void *context), void *context)
{
    struct node *unsorted = directory->children;
    int result = 0;

    if (!directory->is_sorted)
        directory->children = sort_some(&unsorted, UINT32_MAX);
    directory->is_sorted = true;
    for (struct node *node = directory->children; node && result == 0; node = node->sibling)
        result = node->inode ? visit(node, context) : 0;
    return result;
}
