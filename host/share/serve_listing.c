/* The requests that list a folder: READDIR, and READDIRPLUS, which looks each name up as well. */
#include "host/share/operation.h"

#include <string.h>

/* Returns false if it does not fit. */
static bool add_name(struct operation *operation, const struct place *folder,
                     const struct dirent *entry)
{
    static const struct fuse_entry_out no_entry;
    struct served *share = operation->share;
    bool is_plus = operation->header.opcode == FUSE_READDIRPLUS;
    size_t length = strlen(entry->d_name), padded = FUSE_DIRENT_ALIGN(FUSE_NAME_OFFSET + length);
    struct stat status = {
        .st_dev = folder->status.st_dev, .st_ino = entry->d_ino, .st_mode = DTTOIF(entry->d_type)};

    if (operation->answer_bytes + (is_plus ? sizeof(no_entry) : 0) + padded >
        operation->in.read.size)
        return false;

    bool is_examined = name_is_plain(entry->d_name) && (is_plus || share->host->rules.count > 0);
    if (is_examined && !place_shows(share, folder, entry->d_name, &status))
        return true;
    if (is_plus && (!is_examined || answer_entry(operation, entry->d_name, &status, NULL) < 0))
        answer_add(operation, &no_entry, sizeof(no_entry));

    struct fuse_dirent out = {guest_inode(share, identity_of(&status)), (uint64_t)entry->d_off,
                              (uint32_t)length, IFTODT(status.st_mode)};
    answer_add(operation, &out, FUSE_NAME_OFFSET);
    answer_add(operation, entry->d_name, length);
    answer_add(operation, &no_entry, padded - FUSE_NAME_OFFSET - length);
    return true;
}

/* The folder is looked for each time, since it may have left the share while it was open. */
int serve_readdir(struct operation *operation)
{
    const struct fuse_read_in *in = &operation->in.read;
    struct share_handle *handle = operation->handle;
    AUTO_PLACE struct place folder;
    int result = place_find(operation->share, operation->node, PLACE_READ, &folder);

    if (result < 0 || in->size > SHARE_TRANSFER_BYTES)
        return result < 0 ? result : -EINVAL;
    if (in->offset != handle->position || in->offset == 0) {
        seekdir(handle->listing, (long)in->offset);
        handle->position = in->offset;
        handle->pending = NULL;
    }
    for (;;) {
        errno = 0;
        if (!handle->pending && !(handle->pending = readdir(handle->listing)))
            return operation->answer_bytes > 0 ? 0 : -errno;
        if (!add_name(operation, &folder, handle->pending))
            return 0;
        handle->position = (uint64_t)handle->pending->d_off;
        handle->pending = NULL;
    }
}
