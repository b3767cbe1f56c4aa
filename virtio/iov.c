#include "virtio/iov.h"

#include "base/observe.h"

/* Visits the pieces of one range of a list. */
struct cursor {
    const struct iov_list *list;
    uint64_t skip_bytes, left_bytes;
    unsigned index;
};

static bool next_piece(struct cursor *cursor, struct iovec *piece)
{
    while (cursor->left_bytes > 0 && cursor->index < cursor->list->count) {
        const struct iovec *part = &cursor->list->parts[cursor->index++];

        if (cursor->skip_bytes >= part->iov_len) {
            cursor->skip_bytes -= part->iov_len;
            continue;
        }
        piece->iov_base = (uint8_t *)part->iov_base + cursor->skip_bytes;
        piece->iov_len = min_u64(part->iov_len - cursor->skip_bytes, cursor->left_bytes);
        cursor->skip_bytes = 0;
        cursor->left_bytes -= piece->iov_len;
        return true;
    }
    return false;
}

void iov_append(struct iov_list *list, void *base, size_t length)
{
    if (length == 0)
        return;
    list->parts[list->count++] = (struct iovec){base, length};
    list->size_bytes += length;
}

void iov_append_range(struct iov_list *list, const struct iov_list *from, uint64_t offset,
                      uint64_t length)
{
    struct cursor cursor = {from, offset, length};

    for (struct iovec piece; next_piece(&cursor, &piece);)
        iov_append(list, piece.iov_base, piece.iov_len);
}

void iov_skip(struct iov_list *list, uint64_t length)
{
    length = min_u64(length, list->size_bytes);
    list->size_bytes -= length;
    while (list->count > 0 && length >= list->parts->iov_len) {
        length -= list->parts->iov_len;
        list->parts++;
        list->count--;
    }
    if (list->count > 0) {
        list->parts->iov_base = (uint8_t *)list->parts->iov_base + length;
        list->parts->iov_len -= length;
    }
}

void iov_truncate(struct iov_list *list, uint64_t length)
{
    while (list->size_bytes > length) {
        struct iovec *last = &list->parts[list->count - 1];
        size_t cut = min_u64(last->iov_len, list->size_bytes - length);

        last->iov_len -= cut;
        list->size_bytes -= cut;
        if (last->iov_len == 0)
            list->count--;
    }
}

size_t iov_read(const struct iov_list *list, uint64_t offset, void *to, size_t length)
{
    struct cursor cursor = {list, offset, length};
    size_t done = 0;

    for (struct iovec piece; next_piece(&cursor, &piece); done += piece.iov_len)
        observed_copy((uint8_t *)to + done, piece.iov_base, piece.iov_len);
    return done;
}

size_t iov_write(const struct iov_list *list, uint64_t offset, const void *from, size_t length)
{
    struct cursor cursor = {list, offset, length};
    size_t done = 0;

    for (struct iovec piece; next_piece(&cursor, &piece); done += piece.iov_len)
        observed_copy(piece.iov_base, (const uint8_t *)from + done, piece.iov_len);
    return done;
}

size_t iov_zero(const struct iov_list *list, uint64_t offset, size_t length)
{
    struct cursor cursor = {list, offset, length};
    size_t done = 0;

    for (struct iovec piece; next_piece(&cursor, &piece); done += piece.iov_len) {
        memset(piece.iov_base, 0, piece.iov_len);
        observe_store(piece.iov_base, NULL, piece.iov_len);
    }
    return done;
}

size_t iov_copy(const struct iov_list *to, uint64_t offset, const struct iov_list *from)
{
    size_t done = 0;

    for (unsigned i = 0; i < from->count; i++)
        done += iov_write(to, offset + done, from->parts[i].iov_base, from->parts[i].iov_len);
    return done;
}
