#include "boot/arm64/gzip.h"

#define EXPECT_GZIP 16 /* Added to zlib's window size. */

int gzip_open(struct gzip *gzip, const struct boot_file *file, uint64_t offset, struct error *err)
{
    gzip->file = file;
    gzip->offset = offset;
    if (inflateInit2(&gzip->stream, MAX_WBITS + EXPECT_GZIP) != Z_OK)
        return error_host(err, "out of memory");
    return 0;
}

static int refill(struct gzip *gzip, struct error *err)
{
    if (gzip->offset >= gzip->file->size_bytes)
        return image_refuse(gzip->file, "truncated: its gzip data has no end", IMAGE_CURE, err);

    size_t length = min_u64(gzip->file->size_bytes - gzip->offset, sizeof(gzip->chunk));
    if (image_read(gzip->file, gzip->offset, gzip->chunk, length, err) < 0)
        return -1;
    gzip->offset += length;
    gzip->stream.next_in = gzip->chunk;
    gzip->stream.avail_in = (uInt)length;
    return 0;
}

ssize_t gzip_read(struct gzip *gzip, void *buffer, size_t length, struct error *err)
{
    gzip->stream.next_out = buffer;
    gzip->stream.avail_out = (uInt)length;
    while (gzip->stream.avail_out > 0 && !gzip->has_ended) {
        if (gzip->stream.avail_in == 0 && refill(gzip, err) < 0)
            return -1;

        int result = inflate(&gzip->stream, Z_NO_FLUSH);
        if (result != Z_OK && result != Z_STREAM_END)
            return image_refuse(gzip->file, "damaged gzip data", IMAGE_CURE, err);
        gzip->has_ended = result == Z_STREAM_END;
    }
    return (ssize_t)(length - gzip->stream.avail_out);
}

void gzip_close(struct gzip *gzip)
{
    inflateEnd(&gzip->stream);
}
