#include "host/share/requests.h"

#include "host/share/operation.h"

#include <string.h>

/* What INIT is answered with does not depend on the question, so a clone's helper needs neither. */
#define FUSE_MINOR 31
#define FUSE_FEATURES                                                                              \
    (FUSE_ASYNC_READ | FUSE_ATOMIC_O_TRUNC | FUSE_BIG_WRITES | FUSE_AUTO_INVAL_DATA |              \
     FUSE_DO_READDIRPLUS | FUSE_READDIRPLUS_AUTO | FUSE_PARALLEL_DIROPS | FUSE_HANDLE_KILLPRIV |   \
     FUSE_MAX_PAGES)
#define SMALLEST_PAGE_BYTES 4096

enum request_need {
    NEEDS_NODE = 1,
    NEEDS_FOLDER = NEEDS_NODE | 2, /* A real one: not the one around a shared file. */
    NEEDS_HANDLE = NEEDS_NODE | 4,
};

static int serve_hello(struct operation *operation)
{
    operation->share->uid = operation->header.uid;
    operation->share->gid = operation->header.gid;
    operation->share->since_ns = operation->in.hello.since_ns;
    return 0;
}

/* With no limit on background requests, they all stay in order with the others. */
static int serve_init(struct operation *operation)
{
    struct fuse_init_out out = {
        .major = FUSE_KERNEL_VERSION,
        .minor = FUSE_MINOR,
        .max_readahead = UINT32_MAX,
        .flags = FUSE_FEATURES,
        .max_background = UINT16_MAX,
        .congestion_threshold = 4 * SHARE_WINDOW,
        .max_write = SHARE_TRANSFER_BYTES,
        .time_gran = 1,
        .max_pages = SHARE_TRANSFER_BYTES / SMALLEST_PAGE_BYTES,
    };

    return answer_add(operation, &out, sizeof(out));
}

static void forget(struct served *share, uint64_t id, uint64_t lookups)
{
    struct share_node *node = id_table_find(&share->nodes, id);

    if (node)
        node_forget(share, node, lookups);
}

static int serve_forget(struct operation *operation)
{
    forget(operation->share, operation->header.nodeid, operation->in.forget.nlookup);
    return 0;
}

static int serve_batch_forget(struct operation *operation)
{
    struct fuse_forget_one one;
    size_t count = min_u64(operation->in.batch_forget.count, operation->data_bytes / sizeof(one));

    for (size_t i = 0; i < count; i++) {
        memcpy(&one, operation->data + i * sizeof(one), sizeof(one));
        forget(operation->share, one.nodeid, one.nlookup);
    }
    return 0;
}

static int serve_ioctl(struct operation *operation)
{
    (void)operation;
    return -ENOTTY;
}

#define IN(type) sizeof(struct type)

/*
 * Any other request is answered with ENOSYS, and the guest's kernel does without: it keeps locks to
 * itself, and has no extended attributes here.
 */
/* clang-format off */
static const struct request_form {
    uint32_t opcode;
    operation_function *serve;
    size_t fixed_bytes;
    unsigned name_count, needs;
} forms[] = {
    {FUSE_LOOKUP,       serve_lookup,       0,                          1, NEEDS_NODE},
    {FUSE_GETATTR,      serve_getattr,      0,                          0, NEEDS_NODE},
    {FUSE_SETATTR,      serve_setattr,      IN(fuse_setattr_in),        0, NEEDS_NODE},
    {FUSE_OPEN,         serve_open,         IN(fuse_open_in),           0, NEEDS_NODE},
    {FUSE_CREATE,       serve_create,       IN(fuse_create_in),         1, NEEDS_FOLDER},
    {FUSE_READ,         serve_read,         IN(fuse_read_in),           0, NEEDS_HANDLE},
    {FUSE_WRITE,        serve_write,        IN(fuse_write_in),          0, NEEDS_HANDLE},
    {FUSE_RELEASE,      serve_release,      sizeof(uint64_t),           0, NEEDS_HANDLE},
    {FUSE_OPENDIR,      serve_open,         IN(fuse_open_in),           0, NEEDS_FOLDER},
    {FUSE_READDIR,      serve_readdir,      IN(fuse_read_in),           0, NEEDS_HANDLE | NEEDS_FOLDER},
    {FUSE_READDIRPLUS,  serve_readdir,      IN(fuse_read_in),           0, NEEDS_HANDLE | NEEDS_FOLDER},
    {FUSE_RELEASEDIR,   serve_release,      sizeof(uint64_t),           0, NEEDS_HANDLE},
    {FUSE_FORGET,       serve_forget,       IN(fuse_forget_in)},
    {FUSE_BATCH_FORGET, serve_batch_forget, IN(fuse_batch_forget_in)},
    {FUSE_READLINK,     serve_readlink,     0,                          0, NEEDS_NODE},
    {FUSE_SYMLINK,      serve_symlink,      0,                          2, NEEDS_FOLDER},
    {FUSE_MKNOD,        serve_mknod,        IN(fuse_mknod_in),          1, NEEDS_FOLDER},
    {FUSE_MKDIR,        serve_mkdir,        IN(fuse_mkdir_in),          1, NEEDS_FOLDER},
    {FUSE_UNLINK,       serve_remove,       0,                          1, NEEDS_FOLDER},
    {FUSE_RMDIR,        serve_remove,       0,                          1, NEEDS_FOLDER},
    {FUSE_RENAME,       serve_rename,       IN(fuse_rename_in),         2, NEEDS_FOLDER},
    {FUSE_RENAME2,      serve_rename,       IN(fuse_rename2_in),        2, NEEDS_FOLDER},
    {FUSE_LINK,         serve_link,         IN(fuse_link_in),           1, NEEDS_FOLDER},
    {FUSE_FSYNC,        serve_fsync,        IN(fuse_fsync_in),          0, NEEDS_HANDLE},
    {FUSE_FSYNCDIR,     serve_fsync,        IN(fuse_fsync_in),          0, NEEDS_HANDLE},
    {FUSE_FALLOCATE,    serve_fallocate,    IN(fuse_fallocate_in),      0, NEEDS_HANDLE},
    {FUSE_LSEEK,        serve_lseek,        IN(fuse_lseek_in),          0, NEEDS_HANDLE},
    {FUSE_STATFS,       serve_statfs},
    {FUSE_IOCTL,        serve_ioctl},
    {FUSE_INIT,         serve_init},
    {SHARE_HELLO,       serve_hello,        IN(share_hello)},
};
/* clang-format on */

static int take_arguments(struct operation *operation, const struct request_form *form)
{
    if (operation->data_bytes < form->fixed_bytes)
        return -EINVAL;
    memcpy(&operation->in, operation->data, form->fixed_bytes);
    operation->data += form->fixed_bytes;
    operation->data_bytes -= form->fixed_bytes;
    for (unsigned i = 0; i < form->name_count; i++) {
        size_t length = strnlen((const char *)operation->data, operation->data_bytes);

        if (length == operation->data_bytes)
            return -EINVAL;
        operation->names[i] = (const char *)operation->data;
        operation->data += length + 1;
        operation->data_bytes -= length + 1;
    }
    return 0;
}

static int find_subjects(struct operation *operation, unsigned needs)
{
    struct served *share = operation->share;

    if (!(needs & NEEDS_NODE))
        return 0;
    if (!(operation->node = id_table_find(&share->nodes, operation->header.nodeid)))
        return -ESTALE;
    if ((needs & NEEDS_FOLDER) == NEEDS_FOLDER &&
        (!S_ISDIR(operation->node->type) || share->is_file))
        return -ENOTDIR;
    if ((needs & NEEDS_HANDLE) != NEEDS_HANDLE)
        return 0;
    operation->handle = id_table_find(&share->handles, operation->in.handle_id);
    return operation->handle && operation->handle->node == operation->node ? 0 : -ESTALE;
}

static int carry_out(struct operation *operation)
{
    const struct request_form *form = forms;

    while (form < forms + ARRAY_SIZE(forms) && form->opcode != operation->header.opcode)
        form++;
    if (form == forms + ARRAY_SIZE(forms))
        return -ENOSYS;

    int result = take_arguments(operation, form);
    if (result == 0)
        result = find_subjects(operation, form->needs);
    return result < 0 ? result : form->serve(operation);
}

static size_t answer(struct operation *operation, uint8_t *output)
{
    struct served *share = operation->share;
    struct fuse_out_header header = {.unique = operation->header.unique};
    bool is_answered = share_is_answered(operation->header.opcode);
    struct kept_answer *kept = NULL;

    for (size_t i = 0; is_answered && i < SHARE_WINDOW; i++)
        kept = share->answers[i].unique == header.unique ? &share->answers[i] : kept;
    if (kept && kept->length > 0) {
        memcpy(output, kept->bytes, kept->length);
        return kept->length;
    }

    operation->answer = output + sizeof(header);
    header.error = carry_out(operation);
    if (!is_answered)
        return 0;
    header.len = (uint32_t)(sizeof(header) + (header.error ? 0 : operation->answer_bytes));
    memcpy(output, &header, sizeof(header));

    if (!kept)
        kept = &share->answers[share->next_answer++ % SHARE_WINDOW];
    kept->unique = header.unique;
    kept->length = header.len <= sizeof(kept->bytes) ? header.len : 0;
    memcpy(kept->bytes, output, kept->length);
    return header.len;
}

ssize_t requests_serve_one(struct served *share, const uint8_t *bytes, size_t available,
                           uint8_t *output, size_t *output_bytes)
{
    struct operation operation = {share};
    struct fuse_in_header *header = &operation.header;

    if (available < sizeof(*header))
        return 0;
    memcpy(header, bytes, sizeof(*header));
    if (header->len < sizeof(*header) || header->len > SHARE_MESSAGE_BYTES)
        return -1;
    if (header->len > available)
        return 0;
    /* A new mount numbers its requests from the start. */
    if (header->opcode == FUSE_INIT)
        memset(share->answers, 0, sizeof(share->answers));
    operation.data = bytes + sizeof(*header);
    operation.data_bytes = header->len - sizeof(*header);
    *output_bytes += answer(&operation, output + *output_bytes);
    return header->len;
}
