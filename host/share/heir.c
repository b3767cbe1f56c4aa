#include "host/share/heir.h"

#include "host/share/place.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

/* The head, each node, each node's place with its name, and each handle. */
struct saved_head {
    struct file_identity top;
    uint64_t node_count, handle_count, next_answer;
    struct kept_answer answers[SHARE_WINDOW];
};

struct saved_node {
    uint64_t id, type, lookups;
    struct file_identity identity, key;
};

struct saved_place {
    uint64_t id, parent_id, name_bytes;
};

struct saved_handle {
    uint64_t id, node_id, flags;
};

#define PUT(file, ...)    fwrite(&(__VA_ARGS__), sizeof(__VA_ARGS__), 1, file)
#define GET(file, record) (fread(&(record), sizeof(record), 1, file) == 1)

static void save_nodes(const struct id_table *nodes, FILE *file)
{
    for (size_t i = 0; i < nodes->size; i++) {
        const struct share_node *node = (struct share_node *)nodes->slots[i];

        if (node)
            PUT(file, (struct saved_node){node->id, node->type, node->lookups, node->identity,
                                          node->key});
    }
    for (size_t i = 0; i < nodes->size; i++) {
        const struct share_node *node = (struct share_node *)nodes->slots[i];

        if (!node)
            continue;
        const char *name = node->parent ? node->name : "";
        PUT(file,
            (struct saved_place){node->id, node->parent ? node->parent->id : 0, strlen(name)});
        fputs(name, file);
    }
}

int heir_save(const struct served *share, int fd)
{
    struct saved_head head = {share->root->identity, share->nodes.count, share->handles.count,
                              share->next_answer};
    FILE *file = fdopen(fcntl(fd, F_DUPFD_CLOEXEC, 0), "w");

    if (!file)
        return -errno;
    memcpy(head.answers, share->answers, sizeof(head.answers));
    PUT(file, head);
    save_nodes(&share->nodes, file);
    for (size_t i = 0; i < share->handles.size; i++) {
        const struct share_handle *handle = (struct share_handle *)share->handles.slots[i];

        if (handle)
            PUT(file, (struct saved_handle){handle->id, handle->node->id,
                                            (uint64_t)fcntl(handle->fd, F_GETFL)});
    }

    bool failed = ferror(file);
    return fclose(file) != 0 || failed ? -errno : 0;
}

static bool revive_nodes(struct served *share, FILE *file, uint64_t count)
{
    struct saved_node saved;
    struct saved_place place;
    char name[NAME_MAX + 1];

    for (uint64_t i = 0; i < count; i++) {
        if (!GET(file, saved))
            return false;

        struct share_node *node = saved.id > SHARE_FILE_ID && !share->is_file
                                      ? node_create(share, saved.id, saved.identity, saved.key,
                                                    (mode_t)saved.type & S_IFMT)
                                      : NULL;
        if (node)
            node->lookups = saved.lookups;
    }
    for (uint64_t i = 0; i < count; i++) {
        if (!GET(file, place) || place.name_bytes > NAME_MAX ||
            fread(name, 1, place.name_bytes, file) != place.name_bytes)
            return false;
        name[place.name_bytes] = '\0';

        struct share_node *node = id_table_find(&share->nodes, place.id);
        struct share_node *parent = id_table_find(&share->nodes, place.parent_id);
        if (node && parent && !node->parent && name_is_plain(name))
            node_move(share, node, parent, name);
    }
    return true;
}

static void revive_handles(struct served *share, FILE *file, uint64_t count)
{
    struct saved_handle saved;
    struct stat status;

    for (uint64_t i = 0; i < count && GET(file, saved); i++) {
        struct share_node *node = id_table_find(&share->nodes, saved.node_id);
        uint32_t access = saved.flags & O_ACCMODE;
        int fd = node && saved.id ? place_open(share, node, access, &status) : -1;

        if (fd >= 0)
            handle_create(share, saved.id, node, fd, access != O_RDONLY);
    }
}

void heir_revive(struct served *share, int fd)
{
    struct saved_head head;
    struct stat status;
    FILE *file = fstat(fd, &status) == 0 && S_ISREG(status.st_mode)
                     ? fdopen(fcntl(fd, F_DUPFD_CLOEXEC, 0), "r")
                     : NULL;

    if (file && GET(file, head) && identity_equals(head.top, share->root->identity) &&
        revive_nodes(share, file, head.node_count)) {
        revive_handles(share, file, head.handle_count);
        share->next_answer = (unsigned)head.next_answer;
        for (size_t i = 0; i < SHARE_WINDOW; i++) {
            if (head.answers[i].length <= SHARE_KEPT_ANSWER_BYTES)
                share->answers[i] = head.answers[i];
        }
    }
    if (file)
        fclose(file);
}
