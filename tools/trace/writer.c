#include "tools/trace/writer.h"

#include "base/io.h"

#include <string.h>
#include <zlib.h>

#define END_MAX_BYTES (RECORD_HEAD_MAX_BYTES + TRACE_CRC_BYTES)

void writer_flush(struct writer *writer)
{
    if (writer->used_bytes == 0)
        return;
    if (!writer->error && write_full(writer->fd, writer->buffer, writer->used_bytes) < 0) {
        writer->error = errno;
        writer->ended = true;
    }
    writer->crc = (uint32_t)crc32_z(writer->crc, writer->buffer, writer->used_bytes);
    writer->written_bytes += writer->used_bytes;
    writer->used_bytes = 0;
}

/* Always through the buffer, since the guest may change its bytes between the write and the CRC. */
static void put(struct writer *writer, const void *bytes, size_t length)
{
    for (size_t done = 0, piece; done < length; done += piece) {
        if (writer->used_bytes == sizeof(writer->buffer))
            writer_flush(writer);
        piece = min_u64(length - done, sizeof(writer->buffer) - writer->used_bytes);
        memcpy(writer->buffer + writer->used_bytes, (const uint8_t *)bytes + done, piece);
        writer->used_bytes += piece;
    }
}

void writer_start(struct writer *writer, int fd, uint64_t limit_bytes)
{
    memset(writer, 0, offsetof(struct writer, buffer));
    writer->fd = fd;
    writer->limit_bytes = limit_bytes;
    put(writer, TRACE_MAGIC, TRACE_MAGIC_BYTES);
    put(writer, &(uint32_t){TRACE_FORMAT}, sizeof(uint32_t));
}

void writer_add(struct writer *writer, const struct record *record)
{
    uint8_t head[RECORD_HEAD_MAX_BYTES];

    if (writer->ended)
        return;

    size_t head_bytes = record_encode(record, head);
    if (!range_fits(writer->written_bytes + writer->used_bytes,
                    head_bytes + record->length + END_MAX_BYTES, writer->limit_bytes)) {
        writer->full = true;
        writer_end(writer, TRACE_FULL, 0);
        return;
    }
    put(writer, head, head_bytes);
    put(writer, record->bytes, record->length);
}

void writer_end(struct writer *writer, enum trace_ending ending, int status)
{
    uint8_t head[RECORD_HEAD_MAX_BYTES];

    if (writer->ended)
        return;
    put(writer, head, record_encode(&(struct record){RECORD_END, {ending, status}}, head));
    writer_flush(writer);
    put(writer, &(uint32_t){writer->crc}, TRACE_CRC_BYTES);
    writer_flush(writer);
    writer->ended = true;
}
