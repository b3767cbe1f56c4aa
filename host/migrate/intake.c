#include "host/migrate/intake.h"

#include "base/io.h"
#include "host/migrate/known_images.h"

#include <fcntl.h>
#include <string.h>

#define ZEROS_BYTES (64 * KIB)

static int cannot_write(unsigned target, struct error *err)
{
    return error_host(err, "cannot write the guest's %s: %m; make room on the receiving host",
                      target == TARGET_MEMORY ? "memory" : "disk");
}

static int write_zeros(int fd, uint64_t offset, uint64_t length)
{
    static const uint8_t zeros[ZEROS_BYTES];

    if (fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset, (off_t)length) ==
        0)
        return 0;
    for (uint64_t done = 0; done < length; done += sizeof(zeros)) {
        if (pwrite_full(fd, zeros, min_u64(length - done, sizeof(zeros)), offset + done) < 0)
            return -1;
    }
    return 0;
}

/* The read-only disks are checked after the first round, and take nothing from then on. */
static bool is_open(const struct intake *intake, unsigned target, bool is_first_round)
{
    const struct disks *disks = &intake->offer->manifest.disks;

    return target <= disks->count && intake->fds[target] >= 0 &&
           (is_first_round || target == TARGET_MEMORY || !disks->items[target - 1].read_only);
}

static int take_bytes(const struct migration_stream *stream, const struct intake *intake,
                      const struct migration_message *message, bool is_first_round,
                      struct error *err)
{
    bool is_zeros = message->type == MESSAGE_ZEROS;
    uint64_t length = message->length;

    if (is_zeros && length != sizeof(length))
        return stream_blame(stream, "zeros without a count", err);
    if (is_zeros)
        memcpy(&length, message->payload, sizeof(length));
    if (!is_open(intake, message->target, is_first_round) ||
        !range_fits(message->offset, length, offer_target_bytes(intake->offer, message->target)))
        return stream_blame(stream, "bytes outside the guest's memory and disks", err);

    int fd = intake->fds[message->target];
    if (is_zeros ? write_zeros(fd, message->offset, length)
                 : pwrite_full(fd, message->payload, length, message->offset))
        return cannot_write(message->target, err);
    return 0;
}

/* Slow work, while the guest still runs at the sender. */
static int finish_first_round(const struct migration_stream *stream, const struct intake *intake,
                              struct error *err)
{
    const struct offer *offer = intake->offer;
    char digest[OFFER_HEX_DIGITS + 1];

    for (unsigned i = 0; i < offer->manifest.disks.count; i++) {
        int fd = intake->fds[i + 1];

        if (fd < 0)
            continue;
        if (offer->digests[i] && image_digest(fd, digest, err) < 0)
            return -1;
        if (offer->digests[i] && strcmp(digest, offer->digests[i]) != 0)
            return stream_blame(stream, "a read-only disk differs from its digest", err);
        if ((offer->digests[i] || (offer->kept & BIT(i))) && fdatasync(fd) < 0)
            return cannot_write(i + 1, err);
    }
    return 0;
}

static int accept_offer(struct migration_stream *stream, const struct intake *intake,
                        struct error *err)
{
    struct migration_message answer = {MESSAGE_ACCEPT};

    for (unsigned i = 0; i < intake->offer->manifest.disks.count; i++)
        answer.offset |= intake->fds[i + 1] < 0 ? BIT(i) : 0;
    return stream_add(stream, answer, err) < 0 ? -1 : stream_flush(stream, err);
}

static int take_state(const struct intake *intake, const struct migration_message *message,
                      struct error *err)
{
    if (pwrite_full(intake->state_fd, message->payload, message->length, 0) < 0 ||
        ftruncate(intake->state_fd, (off_t)message->length) < 0)
        return cannot_write(TARGET_MEMORY, err);
    return 0;
}

int intake_run(struct migration_stream *stream, const struct intake *intake, struct error *err)
{
    struct migration_message message;
    bool is_first_round = true;

    if (accept_offer(stream, intake, err) < 0)
        return -1;
    while (stream_receive(stream, &message, err) == 0) {
        if (message.type == MESSAGE_DATA || message.type == MESSAGE_ZEROS) {
            if (take_bytes(stream, intake, &message, is_first_round, err) < 0)
                return -1;
        } else if (message.type == MESSAGE_MARK) {
            if ((is_first_round && finish_first_round(stream, intake, err) < 0) ||
                stream_tell(stream, MESSAGE_MARK, err) < 0)
                return -1;
            is_first_round = false;
        } else if (message.type == MESSAGE_STATE && !is_first_round) {
            return take_state(intake, &message, err);
        } else {
            return stream_blame(stream, "a message out of turn", err);
        }
    }
    return -1;
}
