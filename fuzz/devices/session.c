#include "fuzz/devices/session.h"

#include <assert.h>
#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#define TURNS_PER_RUN   6
#define PIECES_MAX      4
#define CHAIN_MAX_BYTES MIB

static struct {
    const struct target *target;
    uint8_t variant;
    bool lawless; /* The guest has broken the rules since the last reset. */
    struct readable {
        const uint8_t *data;
        size_t size_bytes;
    } readable[VIRTIO_QUEUES_MAX][VIRTQ_SIZE_MAX];
} session;

/* What the guest put in each readable buffer, at the same offsets as in its RAM. */
static uint8_t shadow[GUEST_LOW_BYTES];

static uint8_t *shadow_of(const uint8_t *data)
{
    return shadow + (data - guest.memory.host);
}

static unsigned split(struct buffer *buffers, uint8_t *data, size_t length, bool writable)
{
    unsigned count = length > 0 ? 1 + input_choice(PIECES_MAX) : 0;

    for (unsigned i = 0; i < count; i++) {
        size_t piece = i + 1 < count ? input_number() % (length + 1) : length;

        buffers[i] = (struct buffer){data, piece, writable};
        data += piece;
        length -= piece;
    }
    return count;
}

void session_offer(unsigned queue, const void *head, size_t head_bytes, size_t readable_bytes,
                   size_t writable_bytes)
{
    struct buffer buffers[2 * PIECES_MAX];

    if (readable_bytes + writable_bytes - 1 >= CHAIN_MAX_BYTES ||
        guest.allocated_bytes > GUEST_LOW_BYTES - 2 * CHAIN_MAX_BYTES)
        return;

    uint8_t *data = memset(guest_alloc(readable_bytes + writable_bytes, 8), 0, readable_bytes);
    if (head_bytes > 0)
        memcpy(data, head, min_u64(head_bytes, readable_bytes));
    memcpy(shadow_of(data), data, readable_bytes);
    unsigned count = split(buffers, data, readable_bytes, false);
    count += split(buffers + count, data + readable_bytes, writable_bytes, true);

    bool indirect = input_choice(2);
    if (driver_has_room(queue, indirect ? 1 : count)) {
        uint16_t first = (indirect ? driver_offer_indirect : driver_offer)(queue, buffers, count);

        session.readable[queue][first] = (struct readable){data, readable_bytes};
    }
}

/* Not until it is idle: rings that overlap can keep a device busy for ever. */
static void run(void)
{
    for (unsigned turn = 0; turn < TURNS_PER_RUN && virtio_device_step(guest.device, false); turn++)
        continue;
    for (unsigned queue = 0; !session.lawless && queue < guest.device->ops->queue_count; queue++) {
        for (struct used used; driver_take_used(queue, &used);) {
            const struct readable *readable = &session.readable[queue][used.head];

            assert(memcmp(readable->data, shadow_of(readable->data), readable->size_bytes) == 0);
            if (session.target->used)
                session.target->used(queue, &used);
        }
    }
}

static void restart(void)
{
    uint64_t declined = input_number();

    driver_start(declined & ~BIT(VIRTIO_F_VERSION_1), VIRTQ_SIZE_MAX >> input_choice(9));
    session.lawless = false;
}

static void access_register(void)
{
    uint64_t offset = input_choice(4) ? 4 * input_choice(96) : input_number();
    size_t length = input_choice(4) ? 4 : input_choice(9);
    uint64_t value = input_number();

    if (input_choice(2)) {
        session.lawless = true;
        virtio_mmio_write(guest.device, offset, &value, length);
    } else {
        virtio_mmio_read(guest.device, offset, &value, length);
    }
}

static void scribble_on_ring(void)
{
    unsigned queue = input_choice(guest.device->ops->queue_count);
    struct vring *ring = &guest.queues[queue].ring;
    uint64_t value = input_number();

    switch (input_choice(4)) {
    case 0:
        ring->avail->idx = value;
        break;
    case 1:
        driver_publish(queue, value);
        break;
    case 2:
        input_bend(&ring->desc[value % ring->num], sizeof(*ring->desc));
        break;
    default:
        /* Indirect tables and headers. */
        input_bend(guest.memory.host + guest.allocated_bytes - min_u64(guest.allocated_bytes, 128),
                   128);
        break;
    }
    session.lawless = true;
}

static void save_and_load(void)
{
    uint8_t saved[sizeof(guest.saved)];

    device_save();
    memcpy(saved, guest.saved, sizeof(saved));
    input_bend(guest.saved, guest.saved_bytes);
    session.lawless |= memcmp(saved, guest.saved, sizeof(saved)) != 0;
    guest_detach();
    session.target->attach(session.variant);
    if (device_load()) {
        guest_detach();
        session.target->attach(session.variant);
        restart();
    }
    virtio_device_request(guest.device, VIRTIO_RUNNING);
}

static void change_state(void)
{
    virtio_device_request(guest.device, min_u64(input_choice(4), VIRTIO_RUNNING));
}

static void skip_time(void)
{
    guest.device->clock_lag_ns -= input_byte() * NS_PER_S / 10;
}

void session_run(const struct target *target, const uint8_t *data, size_t size_bytes)
{
    void (*const steps[])(void) = {
        target->request,
        target->request,
        target->request,
        target->request,
        target->request,
        target->host,
        target->host,
        target->host,
        run,
        run,
        restart,
        access_register,
        scribble_on_ring,
        save_and_load,
        change_state,
        skip_time,
    };

    signal(SIGPIPE, SIG_IGN);
    input_start(data, size_bytes);
    session.target = target;
    session.variant = input_byte();
    guest_init();
    target->attach(session.variant);
    restart();
    while (input_left()) {
        uint8_t step = input_byte();

        steps[step % ARRAY_SIZE(steps)]();
        if (step < 192)
            run();
    }
    guest_detach();
}

static char directory[] = "/tmp/thimble-fuzz-XXXXXX";

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *walk)
{
    (void)info, (void)type, (void)walk;
    return remove(path);
}

static void remove_directory(void)
{
    nftw(directory, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

void session_path(char *path, size_t size_bytes, const char *name)
{
    static bool made;

    if (!made) {
        assert(mkdtemp(directory));
        atexit(remove_directory);
        made = true;
    }
    snprintf(path, size_bytes, "%s/%s", directory, name);
}
