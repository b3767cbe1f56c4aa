#include "host/image/tool/squash.h"

#include "host/image/tool/squash_data.h"

#include <search.h>
#include <string.h>
#include <sys/stat.h>

#define SUPERBLOCK_BYTES 96
#define NO_TABLE         UINT64_MAX
#define FORMAT_MAJOR     4
#define COMPRESSOR_LZ4   5
/* Equal files share their content, and the compressor's options follow the superblock. */
#define FLAGS (BIT(6) | BIT(10))
/* A plain table block of 8 bytes: version 1 of LZ4's format, and no flags. */
static const uint8_t compressor_options[10] = {0x08, 0x80, 1};

#define IDS_MAX            UINT16_MAX
#define RUN_ENTRIES_MAX    256
#define RUN_HEADER_BYTES   12
#define ENTRY_HEADER_BYTES 8
/* A directory's size counts "." and "..", which are not stored. */
#define DOTS_BYTES 3

enum inode_type {
    TYPE_DIRECTORY = 1,
    TYPE_FILE,
    TYPE_SYMLINK,
    TYPE_BLOCK_DEVICE,
    TYPE_CHARACTER_DEVICE,
    TYPE_FIFO,
};
/* Added to a type, for the form that has wider fields and extended attributes. */
#define TYPE_EXTENDED 7

struct id {
    uint32_t value;
    uint32_t index;
};

struct squash_writer {
    struct squash_data data;
    struct squash_table inodes, directories, ids, xattrs, xattr_sets;
    uint32_t inode_count, id_count, xattr_set_count;
    uint32_t last_number;
    uint64_t content_bytes;
    void *known_ids; /* For tsearch(). */
    struct error *err;
};

/* A name in a directory, whose inode is written. */
struct listed_child {
    const char *name;
    struct squash_position position;
    uint32_t number;
    enum inode_type type;
};

struct directory {
    struct squash_writer *writer;
    uint32_t number;
    uint32_t subdirectory_count;
    struct byte_list children;
    /* Of its listing. */
    struct squash_position start;
    uint64_t size_bytes;
    struct byte_list index;
    uint32_t index_count;
};

static void put16(struct squash_table *table, uint64_t value)
{
    squash_table_add_number(table, value, sizeof(uint16_t));
}

static void put32(struct squash_table *table, uint64_t value)
{
    squash_table_add_number(table, value, sizeof(uint32_t));
}

static void put64(struct squash_table *table, uint64_t value)
{
    squash_table_add_number(table, value, sizeof(uint64_t));
}

static enum inode_type type_of(const struct inode *inode)
{
    switch (inode->mode & S_IFMT) {
    case S_IFDIR:
        return TYPE_DIRECTORY;
    case S_IFREG:
        return TYPE_FILE;
    case S_IFLNK:
        return TYPE_SYMLINK;
    case S_IFBLK:
        return TYPE_BLOCK_DEVICE;
    case S_IFCHR:
        return TYPE_CHARACTER_DEVICE;
    default:
        return TYPE_FIFO;
    }
}

static int compare_ids(const void *a, const void *b)
{
    uint32_t first = ((const struct id *)a)->value, second = ((const struct id *)b)->value;

    return (first > second) - (first < second);
}

/* An inode names its owner and group by their places in a table. */
static int put_id(struct squash_writer *writer, uint32_t value)
{
    struct id wanted = {value, writer->id_count};
    struct id **found = tfind(&wanted, &writer->known_ids, compare_ids);

    if (!found) {
        if (writer->id_count == IDS_MAX)
            return error_config(writer->err, "it has more than the limit of %d owners and groups",
                                IDS_MAX);
        struct id *id = malloc(sizeof(*id));
        if (id)
            *id = wanted;
        if (!id || !(found = tsearch(id, &writer->known_ids, compare_ids))) {
            free(id);
            return error_host(writer->err, "%m");
        }
        put32(&writer->ids, value);
        writer->id_count++;
    }
    put16(&writer->inodes, (*found)->index);
    return 0;
}

/* Ends an extended inode, but for its list of blocks or its index. */
static void put_xattrs(struct squash_writer *writer, const struct inode *inode)
{
    uint64_t count = 0, size_bytes = 0;

    put32(&writer->inodes, inode->xattrs ? writer->xattr_set_count++ : SQUASH_NONE);
    if (!inode->xattrs)
        return;
    put64(&writer->xattr_sets, squash_reference(squash_table_position(&writer->xattrs)));
    for (const struct xattr *xattr = inode->xattrs; xattr; xattr = xattr->next, count++) {
        const char *rest = strchr(xattr->name, '.') + 1;

        put16(&writer->xattrs, xattr->namespace);
        put16(&writer->xattrs, strlen(rest));
        squash_table_add(&writer->xattrs, rest, strlen(rest));
        put32(&writer->xattrs, xattr->size_bytes);
        squash_table_add(&writer->xattrs, xattr->value, xattr->size_bytes);
        size_bytes += strlen(xattr->name) + 1 + xattr->size_bytes;
    }
    put32(&writer->xattr_sets, count);
    put32(&writer->xattr_sets, size_bytes);
}

/* What all inodes start with. `child` has its number, and gets its position. */
static int begin_inode(struct squash_writer *writer, const struct inode *inode, bool is_extended,
                       struct listed_child *child)
{
    child->position = squash_table_position(&writer->inodes);
    put16(&writer->inodes, type_of(inode) + (is_extended ? TYPE_EXTENDED : 0));
    put16(&writer->inodes, inode->mode & ALLPERMS);
    if (put_id(writer, inode->uid) < 0 || put_id(writer, inode->gid) < 0)
        return -1;
    put32(&writer->inodes, inode->mtime_s);
    put32(&writer->inodes, child->number);
    return 0;
}

static int write_file(struct squash_writer *writer, const struct inode *inode,
                      struct listed_child *child)
{
    const struct squash_extent *extent =
        squash_data_add(&writer->data, &inode->content, writer->err);
    struct squash_table *table = &writer->inodes;
    uint64_t size_bytes = inode->content.size_bytes;

    if (!extent)
        return -1;
    bool is_extended = inode->xattrs || inode->link_count > 1 || extent->hole_bytes > 0 ||
                       max_u64(extent->start, size_bytes) > UINT32_MAX;
    if (begin_inode(writer, inode, is_extended, child) < 0)
        return -1;
    if (is_extended) {
        put64(table, extent->start);
        put64(table, size_bytes);
        /* With no block at all, tar and cp would take it for a file that they need not read. */
        put64(table, min_u64(extent->hole_bytes, size_bytes - 1));
        put32(table, inode->link_count);
    } else {
        put32(table, extent->start);
    }
    put32(table, extent->fragment);
    put32(table, extent->fragment_offset);
    if (is_extended)
        put_xattrs(writer, inode);
    else
        put32(table, size_bytes);
    squash_table_add(table, extent->blocks, extent->block_count * sizeof(*extent->blocks));
    return 0;
}

/* A symbolic link, a device or a FIFO. */
static int write_special(struct squash_writer *writer, const struct inode *inode,
                         struct listed_child *child)
{
    struct squash_table *table = &writer->inodes;

    if (begin_inode(writer, inode, inode->xattrs != NULL, child) < 0)
        return -1;
    put32(table, inode->link_count);
    if (S_ISLNK(inode->mode)) {
        put32(table, strlen(inode->target));
        squash_table_add(table, inode->target, strlen(inode->target));
    } else if (!S_ISFIFO(inode->mode)) {
        /* Linux's 32-bit form of a device number is the low half of the C library's. */
        put32(table, inode->device);
    }
    if (inode->xattrs)
        put_xattrs(writer, inode);
    return 0;
}

/*
 * How many entries can share a header: their inodes are in one block, with numbers that are near.
 * A run also ends with the table's block, so that the index can lead into the next.
 */
static size_t measure_run(const struct listed_child *first, size_t available, size_t offset)
{
    size_t count = 0;

    for (offset += RUN_HEADER_BYTES; count < min_u64(available, RUN_ENTRIES_MAX); count++) {
        int64_t distance = (int64_t)first[count].number - first->number;

        if (count > 0 && (first[count].position.block != first->position.block ||
                          llabs(distance) > INT16_MAX || offset >= SQUASH_TABLE_BLOCK_BYTES))
            break;
        offset += ENTRY_HEADER_BYTES + strlen(first[count].name);
    }
    return count;
}

/* Lets a lookup skip to the block in which the run that starts with `name` begins. */
static void add_to_index(struct directory *directory, uint32_t block, const char *name)
{
    byte_list_add_number(&directory->index, directory->size_bytes, sizeof(uint32_t));
    byte_list_add_number(&directory->index, block, sizeof(uint32_t));
    byte_list_add_number(&directory->index, strlen(name) - 1, sizeof(uint32_t));
    byte_list_add(&directory->index, name, strlen(name));
    directory->index_count++;
}

static void write_listing(struct directory *directory)
{
    struct squash_table *table = &directory->writer->directories;
    const struct listed_child *children = (const struct listed_child *)directory->children.bytes;
    size_t total = directory->children.length / sizeof(*children);

    directory->start = squash_table_position(table);
    uint32_t indexed_block = directory->start.block;
    for (size_t done = 0, count; done < total; done += count) {
        struct squash_position here = squash_table_position(table);
        const struct listed_child *run = children + done;

        if (here.block != indexed_block && directory->index_count < UINT16_MAX)
            add_to_index(directory, here.block, run->name);
        indexed_block = here.block;
        count = measure_run(run, total - done, here.offset);
        put32(table, count - 1);
        put32(table, run->position.block);
        put32(table, run->number);
        directory->size_bytes += RUN_HEADER_BYTES;
        for (const struct listed_child *child = run; child < run + count; child++) {
            size_t length = strlen(child->name);

            put16(table, child->position.offset);
            put16(table, child->number - run->number);
            put16(table, child->type);
            put16(table, length - 1);
            squash_table_add(table, child->name, length);
            directory->size_bytes += ENTRY_HEADER_BYTES + length;
        }
    }
}

static int write_directory_inode(const struct directory *directory, const struct inode *inode,
                                 uint32_t parent_number, struct listed_child *child)
{
    struct squash_writer *writer = directory->writer;
    struct squash_table *table = &writer->inodes;
    uint64_t size_bytes = directory->size_bytes + DOTS_BYTES;
    uint32_t link_count = 2 + directory->subdirectory_count;
    /* One without an index spans two blocks at most, so its size fits 16 bits. */
    bool is_extended = inode->xattrs || directory->index_count > 0;

    if (directory->children.has_failed || directory->index.has_failed)
        return error_host(writer->err, "out of memory");
    if (begin_inode(writer, inode, is_extended, child) < 0)
        return -1;
    if (!is_extended) {
        put32(table, directory->start.block);
        put32(table, link_count);
        put16(table, size_bytes);
        put16(table, directory->start.offset);
        put32(table, parent_number);
        return 0;
    }
    put32(table, link_count);
    put32(table, size_bytes);
    put32(table, directory->start.block);
    put32(table, parent_number);
    put16(table, directory->index_count);
    put16(table, directory->start.offset);
    put_xattrs(writer, inode);
    squash_table_add(table, directory->index.bytes, directory->index.length);
    return 0;
}

static int write_child(struct node *node, void *context);

/* Children come first, since a listing says where their inodes are. */
static int write_directory(struct squash_writer *writer, struct node *node,
                           const struct inode *inode, uint32_t parent_number,
                           struct listed_child *child)
{
    struct directory directory = {.writer = writer, .number = ++writer->last_number};
    int result = node_list(node, write_child, &directory);

    child->number = directory.number;
    if (result == 0) {
        write_listing(&directory);
        result = write_directory_inode(&directory, inode, parent_number, child);
    }
    free(directory.children.bytes);
    free(directory.index.bytes);
    return result;
}

static int write_child(struct node *node, void *context)
{
    struct directory *parent = context;
    struct squash_writer *writer = parent->writer;
    struct inode *inode = node->inode;
    struct listed_child child = {node->name,
                                 {inode->written.block, inode->written.offset},
                                 inode->written.number,
                                 type_of(inode)};

    if (S_ISDIR(inode->mode)) {
        parent->subdirectory_count++;
        if (write_directory(writer, node, inode, parent->number, &child) < 0)
            return -1;
    } else if (child.number == 0) {
        child.number = ++writer->last_number;
        if ((S_ISREG(inode->mode) ? write_file : write_special)(writer, inode, &child) < 0)
            return -1;
        inode->written.number = child.number;
        inode->written.block = child.position.block;
        inode->written.offset = child.position.offset;
    }
    byte_list_add(&parent->children, &child, sizeof(child));
    return 0;
}

static int count_node(struct node *node, void *context)
{
    struct squash_writer *writer = context;
    struct inode *inode = node->inode;

    if (!S_ISDIR(inode->mode) && inode->link_count++ > 0)
        return 0;
    writer->inode_count++;
    if (S_ISREG(inode->mode)) {
        squash_data_expect(&writer->data, inode->content.size_bytes);
        writer->content_bytes += inode->content.size_bytes;
    }
    return node_list(node, count_node, writer);
}

static int append_list(struct squash_writer *writer, const struct byte_list *list)
{
    if (list->has_failed)
        return error_host(writer->err, "out of memory");
    return squash_data_append(&writer->data, list->bytes, list->length, writer->err);
}

static int append_table(struct squash_writer *writer, struct squash_table *table, uint64_t *start)
{
    *start = writer->data.end;
    squash_table_finish(table);
    return append_list(writer, &table->stored);
}

/* An array is a table, and then `header` and a list of the table's blocks, which are at *start. */
static int append_array(struct squash_writer *writer, struct squash_table *table,
                        struct byte_list header, uint64_t *start)
{
    int result = append_table(writer, table, start);

    if (result == 0) {
        squash_table_locate_blocks(table, *start, &header);
        *start = writer->data.end;
        result = append_list(writer, &header);
    }
    free(header.bytes);
    return result;
}

static int append_xattrs(struct squash_writer *writer, uint64_t *start)
{
    struct byte_list header = {0};

    *start = NO_TABLE;
    if (writer->xattr_set_count == 0)
        return 0;
    if (append_table(writer, &writer->xattrs, start) < 0)
        return -1;
    byte_list_add_number(&header, *start, sizeof(uint64_t));
    byte_list_add_number(&header, writer->xattr_set_count, sizeof(uint64_t));
    return append_array(writer, &writer->xattr_sets, header, start);
}

/* Linux insists on this order of the tables. */
static int write_tables(struct squash_writer *writer, const struct listed_child *top)
{
    uint64_t inodes, directories, fragments, ids, xattrs;
    const struct byte_list no_header = {0};
    struct byte_list superblock = {0};

    if (squash_data_finish(&writer->data, writer->err) < 0 ||
        append_table(writer, &writer->inodes, &inodes) < 0 ||
        append_table(writer, &writer->directories, &directories) < 0 ||
        append_array(writer, &writer->data.fragments, no_header, &fragments) < 0 ||
        append_array(writer, &writer->ids, no_header, &ids) < 0 ||
        append_xattrs(writer, &xattrs) < 0)
        return -1;
    /* The blocks of a file that proved to be a copy may lie beyond. */
    if (ftruncate(writer->data.fd, (off_t)writer->data.end) < 0)
        return error_host(writer->err, "cannot write the image: %m");

    const struct {
        size_t width_bytes;
        uint64_t value;
    } fields[] = {
        {4, writer->inode_count},
        {4, 0}, /* When it was made. */
        {4, SQUASH_BLOCK_BYTES},
        {4, writer->data.fragment_count},
        {2, COMPRESSOR_LZ4},
        {2, SQUASH_BLOCK_LOG},
        {2, FLAGS},
        {2, writer->id_count},
        {2, FORMAT_MAJOR},
        {2, 0},
        {8, squash_reference(top->position)},
        {8, writer->data.end},
        {8, ids},
        {8, xattrs},
        {8, inodes},
        {8, directories},
        {8, fragments},
        {8, NO_TABLE}, /* For NFS. */
    };
    byte_list_add(&superblock, "hsqs", strlen("hsqs"));
    for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
        byte_list_add_number(&superblock, fields[i].value, fields[i].width_bytes);
    byte_list_add(&superblock, compressor_options, sizeof(compressor_options));
    writer->data.end = 0;
    int result = append_list(writer, &superblock);
    free(superblock.bytes);
    return result;
}

int squash_root(struct rootfs *rootfs, struct spool *spool, int image_fd, struct error *err)
{
    /* Whatever the source's is, since a guest sees the top of its writable layer. */
    static const struct inode top_inode = {.mode = S_IFDIR | 0755};
    AUTO_FREE struct squash_writer *writer = calloc(1, sizeof(*writer));
    struct listed_child top;

    if (!writer)
        return error_host(err, "%m");
    writer->err = err;
    writer->inode_count = 1;
    writer->data.fd = image_fd;
    writer->data.spool = spool;
    writer->data.end = SUPERBLOCK_BYTES + sizeof(compressor_options);
    node_list(&rootfs->top, count_node, writer);
    progress_begin(spool->progress, writer->content_bytes, "writing the image");

    int result = write_directory(writer, &rootfs->top, &top_inode, writer->inode_count + 1, &top);
    if (result == 0)
        result = write_tables(writer, &top);
    squash_data_free(&writer->data);
    tdestroy(writer->known_ids, free);
    free(writer->inodes.stored.bytes);
    free(writer->directories.stored.bytes);
    free(writer->ids.stored.bytes);
    free(writer->xattrs.stored.bytes);
    free(writer->xattr_sets.stored.bytes);
    return result;
}
