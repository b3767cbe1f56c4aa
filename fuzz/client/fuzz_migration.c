/*
 * What a sender says to `thimble receive`. The input is a run of records, each one message: a type,
 * a target, an offset and a length of two bytes each, and the payload. They get their checksums
 * here, and then a record of type 0 changes a byte of the stream, or cuts it.
 */
#include "base/io.h"
#include "fuzz/common/oracle.h"
#include "host/migrate/intake.h"
#include "host/migrate/known_images.h"

#include <fcntl.h>
#include <sys/mman.h>

#define RECORD_HEAD_BYTES 6
/* A larger guest is offered but not taken in, since its digests would be all of the work. */
#define TARGET_MAX_BYTES (64 * KIB)
/* Offsets from here on stand for those that are as far below 2 to the 64th. */
#define WRAPPING_OFFSET 0xff00

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static int new_file(uint64_t size_bytes)
{
    int fd = memfd_create("fuzz", 0);

    require(ftruncate(fd, (off_t)size_bytes) == 0, "there is no room for a file");
    return fd;
}

static void damage(int fd, const struct migration_message *how)
{
    uint64_t offset = how->offset % (uint64_t)lseek(fd, 0, SEEK_END);

    if (how->target == 0)
        require(ftruncate(fd, (off_t)offset + 1) == 0, "cannot cut the stream");
    else
        pwrite_full(fd, &(uint8_t){(uint8_t)how->target}, 1, offset);
    lseek(fd, 0, SEEK_END);
}

static void write_stream(int fd, const uint8_t *data, size_t size)
{
    AUTO_STREAM struct migration_stream stream = {-1, fd, "receiver", 0, -1};
    struct error err;

    stream_send_opening(&stream, &err);
    while (size >= RECORD_HEAD_BYTES) {
        uint64_t offset = data[2] | data[3] << 8;
        size_t length = min_u64(data[4] | data[5] << 8, size - RECORD_HEAD_BYTES);
        struct migration_message message = {data[0], data[1],
                                            offset < WRAPPING_OFFSET ? offset : offset - BIT(16),
                                            data + RECORD_HEAD_BYTES, length};

        if (message.type != 0)
            stream_add(&stream, message, &err);
        else if (stream_flush(&stream, &err) == 0)
            damage(fd, &message);
        data += RECORD_HEAD_BYTES + length;
        size -= RECORD_HEAD_BYTES + length;
    }
    stream_flush(&stream, &err);
    lseek(fd, 0, SEEK_SET);
}

static void require_plain(const struct error *err)
{
    for (const char *character = err->message; *character; character++)
        require((unsigned char)*character >= ' ', "a message holds a control character");
}

static void check_target(const struct intake *intake, unsigned target, bool is_taken)
{
    const char *expected = target == TARGET_MEMORY ? NULL : intake->offer->digests[target - 1];
    int fd = intake->fds[target];
    char digest[OFFER_HEX_DIGITS + 1];
    struct error err;

    require((uint64_t)lseek(fd, 0, SEEK_END) == offer_target_bytes(intake->offer, target),
            "a file has changed its size");
    if (is_taken && expected)
        require(image_digest(fd, digest, &err) == 0 && strcmp(digest, expected) == 0,
                "an image was taken that differs from its digest");
}

/* The receiver has each read-only disk whose digest begins with 0. */
static void take_in(struct migration_stream *stream, const struct offer *offer)
{
    unsigned count = 1 + (unsigned)offer->manifest.disks.count;
    struct intake intake = {offer};
    struct error err;

    for (unsigned target = 0; target < count; target++) {
        if (offer_target_bytes(offer, target) > TARGET_MAX_BYTES)
            return;
    }
    for (unsigned target = 0; target < count; target++) {
        const char *digest = target == TARGET_MEMORY ? NULL : offer->digests[target - 1];

        intake.fds[target] =
            digest && digest[0] == '0' ? -1 : new_file(offer_target_bytes(offer, target));
    }
    intake.state_fd = new_file(0);

    bool is_taken = intake_run(stream, &intake, &err) == 0;
    if (!is_taken || stream_expect(stream, MESSAGE_GO, NULL, &err) < 0)
        require_plain(&err);
    for (unsigned target = 0; target < count; target++) {
        if (intake.fds[target] >= 0)
            check_target(&intake, target, is_taken);
        close_fd(&intake.fds[target]);
    }
    close(intake.state_fd);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_CLOSE int in_fd = new_file(0);
    AUTO_CLOSE int out_fd = open("/dev/null", O_WRONLY);
    AUTO_STREAM struct migration_stream stream = {in_fd, out_fd, "sender", 0, -1};
    AUTO_OFFER struct offer offer = {0};
    struct error err;

    write_stream(in_fd, data, size);
    if (offer_receive(&stream, &offer, &err) < 0)
        require_plain(&err);
    else
        take_in(&stream, &offer);
    return 0;
}
