#include "fuzz/devices/fuzz_session.h"

#include "base/log.h"
#include "fuzz/common/records.h"
#include "fuzz/devices/referee.h"

#include <string.h>

#define STEP_HEADER_BYTES 3
#define PIECES_MAX        (VIRTQ_CHAIN_MAX + 4)
#define CHAIN_MAX_BYTES   (2 * MIB)
/* Rings that overlap can keep a device busy for ever. */
#define TURNS_PER_RUN    12
#define SET_UP_CALLS_MAX 24
/* A session ends early when it has done this much. */
#define STEPS_MAX       2400
#define SLOW_STEP_WORTH 200
#define COST_MAX_BYTES  (12 * MIB)

const struct record_format record_format = {0, STEP_HEADER_BYTES, 2, 1, true};
struct fuzz_session session;

static const struct target *target;
static struct {
    const uint8_t *data;
    size_t size_bytes;
} configuration;
static bool rings_in_order; /* The guest has left them to the driver since the last reset. */
static struct offered_chain offers[VIRTIO_QUEUES_MAX][VIRTQ_SIZE_MAX];

static void stop_being_honest(void)
{
    session.honest = false;
    host.disk_takes_anything = true;
}

static void break_rules(void)
{
    stop_being_honest();
    rings_in_order = false;
}

struct rate_limit_config input_rate_limit(void)
{
    struct rate_limit_config limit = {0};
    unsigned choice = input_choice(8);

    if (choice == 5 || choice == 7)
        limit.bytes = (struct bucket_config){input_number(), input_number(), input_number()};
    if (choice >= 6)
        limit.operations = (struct bucket_config){input_number(), input_number(), input_number()};
    return limit;
}

size_t input_room(void)
{
    return input_number() - 1;
}

static bool is_spent(void)
{
    return referee_cost() + host.moved_bytes > COST_MAX_BYTES;
}

/* Cuts as Linux would, not at all, into a few pieces, or into many. */
static size_t next_cut(const struct offered_chain *offer, unsigned style, size_t offset,
                       size_t size_bytes)
{
    if (style == 0)
        return offset < offer->head_bytes ? offer->head_bytes : size_bytes - offer->tail_bytes;
    if (style < 6)
        return offset + (style > 1 ? input_number() : 0);
    return offset + (style == 6 ? 512 : size_bytes / VIRTQ_CHAIN_MAX + 1);
}

static unsigned split(const struct offered_chain *offer, struct buffer *buffers)
{
    size_t size_bytes = offer->readable_bytes + offer->writable_bytes;
    unsigned style = input_choice(8), count = 0;

    for (size_t offset = 0; offset < size_bytes || count == 0; count++) {
        bool writable = offset >= offer->readable_bytes && offer->writable_bytes > 0;
        size_t end = writable ? size_bytes : offer->readable_bytes;
        size_t cut = next_cut(offer, style, offset, size_bytes);

        if (cut > offset && cut < end && count < PIECES_MAX - 2)
            end = cut;
        buffers[count] = (struct buffer){offer->data + offset, end - offset, writable};
        offset = end;
    }
    return count;
}

/* Near one of the places that matter, or anywhere. */
static uint64_t input_address(void)
{
    const struct vring *ring = &guest.queues[0].ring;
    const uint64_t places[] = {
        0,
        guest.allocated_bytes,
        GUEST_LOW_BYTES,
        GUEST_HIGH_BASE,
        GUEST_HIGH_BASE + GUEST_HIGH_BYTES,
        guest_address(ring->avail),
        guest_address(ring->used),
    };
    uint64_t place = places[input_choice(ARRAY_SIZE(places))];

    return input_choice(2) ? place - input_number() : place + input_number();
}

static void bend(struct vring_desc *descriptor)
{
    break_rules();
    referee_note_write(descriptor, sizeof(*descriptor));
    for (unsigned fields = input_choice(16) ?: 1; fields; fields &= fields - 1) {
        if (fields & 1)
            descriptor->flags = input_choice(8);
        else if (fields & 2)
            descriptor->next = input_number();
        else if (fields & 4)
            descriptor->len = input_number();
        else
            descriptor->addr = input_address();
    }
}

/* Puts all of low RAM after the first buffer, a few times or more than 4 GiB of it. */
static unsigned inflate(struct buffer *buffers, unsigned count)
{
    unsigned added = input_choice(2) ? 3 : 4 * GIB / GUEST_LOW_BYTES;
    struct buffer last = buffers[count - 1];

    break_rules();
    for (unsigned i = 1; i <= added; i++)
        buffers[i] = (struct buffer){guest.memory.host, GUEST_LOW_BYTES};
    buffers[added + 1] = last;
    return added + 2;
}

uint8_t *session_offer(struct offered_chain offer)
{
    struct buffer buffers[PIECES_MAX];
    size_t alignment = max_u64(offer.alignment, 8);
    size_t lead_bytes = align_up(offer.head_bytes, alignment) - offer.head_bytes;

    if (offer.readable_bytes + offer.writable_bytes > CHAIN_MAX_BYTES ||
        guest.allocated_bytes > GUEST_LOW_BYTES - 2 * CHAIN_MAX_BYTES)
        return NULL;
    offer.data = guest_alloc(lead_bytes + offer.readable_bytes + offer.writable_bytes, alignment);
    offer.data += lead_bytes;
    referee_note_write(offer.data, offer.readable_bytes);
    memset(offer.data, offer.filler, offer.readable_bytes);
    if (offer.head)
        memcpy(offer.data, offer.head, min_u64(offer.head_bytes, offer.readable_bytes));

    bool indirect = input_choice(2);
    unsigned count = split(&offer, buffers), oddity = input_choice(16);
    if (oddity == 13)
        count = inflate(buffers, count);
    unsigned slots = indirect ? 1 : count;
    struct guest_queue *queue = &guest.queues[offer.queue];
    if (!rings_in_order && !driver_has_room(offer.queue, slots))
        memset(queue->descriptors, 0, sizeof(queue->descriptors));
    if (!driver_has_room(offer.queue, slots))
        return NULL;

    size_t table = guest.allocated_bytes;
    uint16_t head = (indirect ? driver_offer_indirect : driver_offer)(offer.queue, buffers, count);
    referee_note_write(guest.memory.host + table, guest.allocated_bytes - table);
    offers[offer.queue][head] = offer;
    if (oddity > 13)
        bend(&queue->ring.desc[head + input_choice(slots)]);
    return offer.data;
}

void session_stock(unsigned queue, unsigned count, size_t length)
{
    input_start(NULL, 0);
    while (count-- > 0)
        session_offer((struct offered_chain){queue, .writable_bytes = length});
}

static unsigned input_queue(void)
{
    return input_choice(guest.device->ops->queue_count);
}

static bool is_due(void)
{
    return host_has_news() || guest.device->deadline_ns <= virtio_now_ns(guest.device);
}

/* The device gets a turn only if its thread would have woken. */
static void run(void)
{
    struct used used;

    for (unsigned turn = 0; turn < TURNS_PER_RUN && is_due() && !is_spent(); turn++)
        virtio_device_step(guest.device, true);
    for (unsigned queue = 0; rings_in_order && queue < guest.device->ops->queue_count; queue++) {
        while (driver_take_used(queue, &used)) {
            if (target->used && session.honest)
                target->used(&offers[queue][used.head], used.length);
            if (session.recycling && offers[queue][used.head].readable_bytes == 0)
                driver_offer_again(queue, used.head);
        }
    }
}

/* The steps. */

static void request(void)
{
    target->request();
}

static void act(void)
{
    target->act();
}

static void offer_anything(void)
{
    uint8_t head[UINT8_MAX];
    struct offered_chain offer = {input_queue(), head};

    offer.readable_bytes = input_number() % CHAIN_MAX_BYTES;
    offer.writable_bytes = input_number() % CHAIN_MAX_BYTES;
    offer.head_bytes = input_byte();
    input_bytes(head, offer.head_bytes);
    stop_being_honest();
    session_offer(offer);
}

/* Sets a queue's size or one of its addresses anew, or leaves the queue out. */
static void bend_layout(void)
{
    static const unsigned offsets[] = {VIRTIO_MMIO_QUEUE_NUM, VIRTIO_MMIO_QUEUE_DESC_LOW,
                                       VIRTIO_MMIO_QUEUE_AVAIL_LOW, VIRTIO_MMIO_QUEUE_USED_LOW};
    unsigned offset = offsets[input_choice(ARRAY_SIZE(offsets))];

    break_rules();
    write_register(VIRTIO_MMIO_QUEUE_SEL, input_queue());
    write_register(VIRTIO_MMIO_QUEUE_READY, 0);
    uint64_t value = offset == VIRTIO_MMIO_QUEUE_NUM ? input_number() : input_address();
    write_register(offset, (uint32_t)value);
    if (offset != VIRTIO_MMIO_QUEUE_NUM)
        write_register(offset + 4, value >> 32);
    write_register(VIRTIO_MMIO_QUEUE_READY, 1 ^ input_choice(4));
}

/* Up to three of the features on offer. */
static uint64_t input_declined(void)
{
    uint64_t declined = 0;

    for (unsigned count = input_choice(4); count > 0; count--) {
        uint64_t rest = guest.device->offered_features & ~BIT(VIRTIO_F_VERSION_1);

        for (unsigned skip = input_choice(__builtin_popcountll(rest)); skip > 0; skip--)
            rest &= rest - 1;
        declined |= rest & -rest;
    }
    return declined;
}

static void start_driver(uint64_t declined, unsigned queue_size, unsigned bends)
{
    driver_negotiate(declined);
    driver_set_up_queues(queue_size);
    for (unsigned i = 0; i < guest.device->ops->queue_count; i++)
        referee_note_write(guest.queues[i].ring.desc, vring_size(queue_size, 4096));
    rings_in_order = true;
    while (bends-- > 0)
        bend_layout();
    driver_finish();
    if (target->start && session.recycling && rings_in_order)
        target->start();
}

static void restart(void)
{
    uint64_t declined = input_declined();
    unsigned queue_size = VIRTQ_SIZE_MAX >> input_choice(9);

    start_driver(declined, queue_size, input_choice(4) / 2);
}

/* Leaves the driver's set-up unfinished, for other steps to go on with. */
static void restart_in_part(void)
{
    static const uint8_t statuses[] = {0, 1, 3, 11, 15, 0x80};

    break_rules();
    if (input_choice(2))
        driver_negotiate(input_declined());
    for (unsigned i = input_choice(3), end = i + input_choice(5); i < end; i++)
        write_register(VIRTIO_MMIO_STATUS, statuses[i]);
}

static void access_register(void)
{
    bool is_write = input_choice(2);
    uint64_t offset = 4 * (input_choice(72) + session.repetition % 72);
    uint64_t value = input_number(), answer;
    size_t length = (4 + input_choice(16)) % 9;

    offset += input_number();
    if (is_write && offset != VIRTIO_MMIO_INTERRUPT_ACK)
        break_rules();
    if (is_write) {
        virtio_mmio_write(guest.device, offset, &value, length);
    } else {
        virtio_mmio_read(guest.device, offset, &answer, length);
        require_initialized(&answer, length);
    }
}

/* One in a queue's table, or in the latest indirect one. */
static void bend_descriptor(void)
{
    const struct vring *ring = &guest.queues[input_queue()].ring;
    size_t index = input_byte(), back = (index + 1) * sizeof(struct vring_desc);
    struct vring_desc *descriptor = &ring->desc[index % ring->num];

    if (input_choice(2) && back <= guest.allocated_bytes)
        descriptor = (void *)(guest.memory.host + align_down(guest.allocated_bytes - back, 16));
    bend(descriptor);
}

static void bend_ring(void)
{
    unsigned queue = input_queue();
    struct vring *ring = &guest.queues[queue].ring;
    uint16_t value = input_number();

    break_rules();
    switch (input_choice(4)) {
    case 0:
        driver_publish(queue, value);
        break;
    case 1:
        ring->avail->idx += value;
        break;
    case 2:
        ring->avail->flags = value;
        break;
    default:
        vring_used_event(ring) = value;
        break;
    }
    write_register(VIRTIO_MMIO_QUEUE_NOTIFY, queue);
}

static void plan_failure(void)
{
    struct host_plan *plan = &host.plans[input_choice(HOST_CALL_COUNT)];

    plan->choice = input_byte();
    plan->count = 1U << input_choice(6);
    plan->skip = input_choice(8);
    plan->short_bytes = input_number() % MIB;
}

static void detach(void)
{
    if (guest.device)
        device_enter(VIRTIO_PAUSED);
    guest_detach();
}

/* After a refusal, it tries again with a host that works, and then with the defaults. */
static void attach(void)
{
    int fds[VIRTIO_DEVICE_FDS_MAX];

    detach();
    for (unsigned attempt = 0; !guest.device; attempt++) {
        struct error err;

        err.message[0] = '\0';
        configuration.size_bytes *= attempt < 2;
        input_start(configuration.data, configuration.size_bytes);
        struct virtio_device *device = target->create(&err);
        require(device || (err.message[0] && attempt < 2), "a device was refused for no reason");
        if (device)
            guest_attach(device, &err);
        else
            memset(host.plans, 0, sizeof(host.plans));
    }
    size_t count = virtio_device_own_fds(guest.device, fds);
    for (size_t i = 0; i < count; i++)
        require(fds[i] != virtio_device_wake_fd(guest.device) &&
                    fds[i] != virtio_device_irq_fd(guest.device),
                "a device claims a descriptor that the control thread needs");
}

static void power_on(void)
{
    attach();
    start_driver(0, VIRTQ_SIZE_MAX, 0);
    virtio_device_request(guest.device, VIRTIO_RUNNING);
}

/* Fails each call of the device's set-up in turn. */
static void fail_set_up(void)
{
    struct host_plan plan = {.count = 1, .choice = input_byte()};

    do {
        host.plans[HOST_SET_UP] = plan;
        attach();
        plan.skip++;
    } while (host.plans[HOST_SET_UP].count == 0 && plan.skip < SET_UP_CALLS_MAX);
    host.plans[HOST_SET_UP].count = 0;
    power_on();
}

static void reconfigure(void)
{
    configuration.data = input_rest(&configuration.size_bytes);
    power_on();
}

static void save_and_load(void)
{
    uint8_t saved[sizeof(guest.saved)];

    device_save();
    require_initialized(guest.saved, guest.saved_bytes);
    memcpy(saved, guest.saved, guest.saved_bytes);
    input_bend(guest.saved, guest.saved_bytes);
    if (memcmp(saved, guest.saved, guest.saved_bytes) != 0)
        break_rules();
    attach();
    if (device_load())
        power_on();
    virtio_device_request(guest.device, VIRTIO_RUNNING);
}

static void control(void)
{
    static const enum virtio_run_state states[] = {VIRTIO_RUNNING, VIRTIO_PAUSED, VIRTIO_FLUSHED};
    struct virtio_device *device = guest.device;
    const char *fault = virtio_device_take_fault(device);

    require(!fault || virtio_device_counters(device)->faults > 0, "a fault was not counted");
    virtio_device_request(device, states[input_choice(ARRAY_SIZE(states))]);
    if (input_choice(2)) {
        device_settle();
        require(virtio_device_flush_error(device) != EINPROGRESS, "a flush ended unfinished");
        virtio_device_request(device, VIRTIO_RUNNING);
    }
}

static void pass_time(void)
{
    host.now_ns += BIT(input_choice(18)) * NS_PER_MS;
}

/* Seeds name a step by its place here, so a new one takes the place of a repeated one. */
/* clang-format off */
static void (*const steps[32])(void) = {
    request, act, offer_anything, restart, access_register, bend_descriptor, bend_ring, control,
    plan_failure, save_and_load, pass_time, reconfigure, restart_in_part, fail_set_up,
    request, request, request, request, request, request, request,
    act, act, act, act, act, act,
    plan_failure, plan_failure, access_register, bend_descriptor, restart,
};
/* clang-format on */

/* The pace's low bit keeps the device from running after the step; its high bits repeat it. */
static unsigned repetitions(uint8_t pace)
{
    static const unsigned counts[] = {1, 1, 1, 1, 2, 2, 3, 3, 5, 5, 9, 20, 20, 70, 70, 260};

    return pace >= 254 ? 2100 : counts[pace >> 4];
}

void session_run(const struct target *new_target, const uint8_t *data, size_t size_bytes)
{
    static _Atomic uint64_t *dirty;
    const uint8_t *end = data + size_bytes;
    size_t length = record_bytes(data, size_bytes);
    unsigned count = 0;

    if (!guest.memory.host) {
        guest_init();
        dirty = guest.memory.dirty;
        log_set_level(LOG_OFF);
    }
    target = new_target;
    session = (struct fuzz_session){.honest = true, .recycling = length == 0 || data[0] % 4 != 3};
    guest.allocated_bytes = 0;
    guest.memory.dirty = length > 0 && data[1] % 2 ? NULL : dirty;
    referee_start();
    host_start();
    guest.host.control_fd = host_open(HOST_EVENT)->number;

    input_start(data + min_u64(length, STEP_HEADER_BYTES),
                length - min_u64(length, STEP_HEADER_BYTES));
    reconfigure();
    for (data += length; (length = record_bytes(data, end - data)) > 0; data += length) {
        void (*step)(void) = steps[data[0] % ARRAY_SIZE(steps)];
        bool is_slow =
            step == restart || step == reconfigure || step == save_and_load || step == fail_set_up;
        unsigned times = min_u64(is_slow ? 1 : repetitions(data[1]), STEPS_MAX - count);

        for (session.repetition = 0; session.repetition < times && !is_spent();
             session.repetition++) {
            input_start(data + STEP_HEADER_BYTES, length - STEP_HEADER_BYTES);
            step();
            if (data[1] % 2 == 0)
                run();
        }
        count += is_slow ? min_u64(SLOW_STEP_WORTH, STEPS_MAX - count) : times;
    }
    run();
    detach();
    close(guest.host.control_fd);
    host_finish();
}
