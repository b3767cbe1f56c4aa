#include "fuzz/devices/referee.h"

#include "fuzz/common/oracle.h"
#include "tests/unit/devices/driver.h"

#include <string.h>

#define PAGE_SHIFT 12
#define RAM_BYTES  (GUEST_LOW_BYTES + GUEST_HIGH_BYTES)
#define PAGE_WORDS ((RAM_BYTES >> PAGE_SHIFT) / 64)
/* The driver keeps this much unmapped on either side of RAM. */
#define GUARD_BYTES MIB
#define CHAINS_MAX  (VIRTIO_QUEUES_MAX * VIRTQ_SIZE_MAX)
#define GRANTS_MAX  (CHAINS_MAX * VIRTQ_CHAIN_MAX)

/* Bytes that a chain lets the device touch. */
struct grant {
    uintptr_t start, end;
    unsigned chain;
};

struct granted_ranges {
    size_t count;
    struct grant items[GRANTS_MAX];
};

static uintptr_t guarded_start, walked_index;
static bool watching, walking, index_fetched;
static uint64_t cost;
static struct granted_ranges readable, unread, writable;
/* While a chain is being taken: what the device has fetched, and what the referee's walk does. */
static struct granted_ranges walk_fetched, walk_needed;
static struct {
    bool held;
    uint64_t written_bytes;
} chains[CHAINS_MAX];
static unsigned held_counts[VIRTIO_QUEUES_MAX];
static uint64_t pages_written[PAGE_WORDS], pages_since_pause[PAGE_WORDS];
static struct iovec last_write;

static void add(struct granted_ranges *grants, uintptr_t start, size_t length, unsigned chain)
{
    require(grants->count < GRANTS_MAX, "the device fetches without end");
    if (length > 0)
        grants->items[grants->count++] = (struct grant){start, start + length, chain};
}

static bool covers(const struct grant *grant, uintptr_t address)
{
    return address >= grant->start && address < grant->end;
}

static void revoke_chain(struct granted_ranges *grants, unsigned chain)
{
    cost += grants->count;
    for (size_t i = grants->count; i-- > 0;) {
        if (grants->items[i].chain == chain)
            grants->items[i] = grants->items[--grants->count];
    }
}

/* Strikes out the bytes, but where two chains share them. Returns the first that is not there. */
static uintptr_t use_up(struct granted_ranges *grants, uintptr_t start, uintptr_t end)
{
    while (start < end) {
        struct grant *found = NULL;
        bool shared = false;

        cost += grants->count;
        for (struct grant *grant = grants->items; grant < grants->items + grants->count; grant++) {
            if (!covers(grant, start))
                continue;
            shared |= found && found->chain != grant->chain;
            found = !found || grant->end > found->end ? grant : found;
        }
        if (!found)
            break;

        uintptr_t next = min_u64(end, found->end);
        if (!shared) {
            struct grant whole = *found;

            *found = grants->items[--grants->count];
            add(grants, whole.start, start - whole.start, whole.chain);
            add(grants, next, whole.end - next, whole.chain);
        }
        start = next;
    }
    return start;
}

/* A second opinion on guest_memory_at(). 0 if the range is not in RAM. */
static uintptr_t translate(uint64_t address, uint64_t length)
{
    uintptr_t ram = (uintptr_t)guest.memory.host;
    unsigned __int128 end = (unsigned __int128)address + length;

    if (end <= GUEST_LOW_BYTES)
        return ram + address;
    if (address >= GUEST_HIGH_BASE && end <= GUEST_HIGH_BASE + GUEST_HIGH_BYTES)
        return ram + GUEST_LOW_BYTES + address - GUEST_HIGH_BASE;
    return 0;
}

static uintptr_t available_ring(const struct virtq_layout *layout)
{
    return translate(layout->available.value, 6 + 2 * (uint64_t)layout->size);
}

static bool is_within(uintptr_t start, size_t length, uintptr_t base, size_t size_bytes)
{
    return range_fits(start - base, length, size_bytes);
}

static bool is_ring_access(uintptr_t start, size_t length, bool is_write)
{
    for (unsigned i = 0; i < VIRTIO_QUEUES_MAX; i++) {
        const struct virtq_layout *layout = &guest.device->registers.layouts[i];
        uint64_t size = layout->size, used_bytes = 6 + 8 * size;
        uintptr_t available = available_ring(layout);

        if (guest.device->queues[i].size == 0)
            continue;
        if (is_write
                ? is_within(start, length, translate(layout->used.value, used_bytes), used_bytes)
                : is_within(start, length, available, 4) ||
                      is_within(start, length, available + 4 + 2 * size, 2))
            return true;
    }
    return false;
}

static void mark_pages(uint64_t *pages, uintptr_t start, size_t length)
{
    size_t offset = start - (uintptr_t)guest.memory.host;

    for (size_t page = offset >> PAGE_SHIFT; page << PAGE_SHIFT < offset + length; page++)
        pages[page / 64] |= BIT(page % 64);
}

static void require_in_ram(uintptr_t start, size_t length)
{
    require(is_within(start, length, (uintptr_t)guest.memory.host, RAM_BYTES),
            "an access lies outside guest RAM");
    cost += length;
}

static void judge_read(uintptr_t start, size_t length)
{
    require_in_ram(start, length);
    if (is_ring_access(start, length, false)) {
        index_fetched |= start == walked_index && length == sizeof(uint16_t);
        return;
    }
    if (walking) {
        add(&walk_fetched, start, length, 0);
        return;
    }

    uintptr_t stop = use_up(&unread, start, start + length);
    for (size_t i = 0; stop < start + length && i < readable.count; i++)
        require(!covers(&readable.items[i], stop), "a guest's byte was fetched twice");
    require(stop == start + length, "the device read memory that it was not offered");
}

/* A write is reported before it happens, so its bytes are looked at afterwards. */
static void judge_last_write(void)
{
    require_initialized(last_write.iov_base, last_write.iov_len);
    last_write.iov_len = 0;
}

static void judge_write(uintptr_t start, size_t length)
{
    bool allowed = is_ring_access(start, length, true);

    require_in_ram(start, length);
    cost += writable.count;
    for (const struct grant *grant = writable.items; grant < writable.items + writable.count;
         grant++) {
        if (is_within(start, length, grant->start, grant->end - grant->start)) {
            chains[grant->chain].written_bytes += length;
            allowed = true;
        }
    }
    require(allowed, "the device wrote to memory that is not writable");
    judge_last_write();
    last_write = (struct iovec){(void *)start, length};
    mark_pages(pages_written, start, length);
    mark_pages(pages_since_pause, start, length);
}

/* These run at every access, so they are kept free of the sanitizers' own checks. */
#define HOOK                 __attribute__((no_sanitize("address", "undefined", "memory")))
#define IS_NEAR_RAM(pointer) ((uintptr_t)(pointer) - guarded_start < RAM_BYTES + 2 * GUARD_BYTES)

#define ACCESS_HOOKS(size)                                                                         \
    void __sanitizer_cov_load##size(const void *pointer);                                          \
    void __sanitizer_cov_store##size(const void *pointer);                                         \
    HOOK void __sanitizer_cov_load##size(const void *pointer)                                      \
    {                                                                                              \
        if (IS_NEAR_RAM(pointer))                                                                  \
            judge_read((uintptr_t)pointer, size);                                                  \
    }                                                                                              \
    HOOK void __sanitizer_cov_store##size(const void *pointer)                                     \
    {                                                                                              \
        if (IS_NEAR_RAM(pointer))                                                                  \
            judge_write((uintptr_t)pointer, size);                                                 \
    }

ACCESS_HOOKS(1)
ACCESS_HOOKS(2)
ACCESS_HOOKS(4)
ACCESS_HOOKS(8)
ACCESS_HOOKS(16)

HOOK static void see_copy(const void *to, const void *from, size_t length)
{
    if (watching && length > 0 && IS_NEAR_RAM(from))
        judge_read((uintptr_t)from, length);
    if (watching && length > 0 && IS_NEAR_RAM(to))
        judge_write((uintptr_t)to, length);
}

#define COPY_HOOKS(prefix)                                                                         \
    WRAP(void *, prefix##memcpy, void *to, const void *from, size_t length)                        \
    {                                                                                              \
        see_copy(to, from, length);                                                                \
        return __real_##prefix##memcpy(to, from, length);                                          \
    }                                                                                              \
    WRAP(void *, prefix##memmove, void *to, const void *from, size_t length)                       \
    {                                                                                              \
        see_copy(to, from, length);                                                                \
        return __real_##prefix##memmove(to, from, length);                                         \
    }                                                                                              \
    WRAP(void *, prefix##memset, void *to, int byte, size_t length)                                \
    {                                                                                              \
        see_copy(to, NULL, length);                                                                \
        return __real_##prefix##memset(to, byte, length);                                          \
    }

#ifdef THIMBLE_MSAN
COPY_HOOKS(__msan_)
#else
COPY_HOOKS(__asan_)
#endif

/* The referee's own fetch, of bytes that the device needs too. */
static void fetch(void *to, uintptr_t from, size_t length)
{
    add(&walk_needed, from, length, 0);
    watching = false;
    memcpy(to, (const void *)from, length);
    watching = true;
}

/* Section 2.7 of virtio 1.2. Grants the buffers to `chain`, and returns whether all is lawful. */
static bool walk(const struct virtq_layout *layout, enum virtq_direction direction, unsigned index,
                 unsigned chain)
{
    uint64_t entries = layout->size, total_bytes = 0;
    uintptr_t table = translate(layout->descriptors.value, entries * sizeof(struct vring_desc));
    bool may_go_indirect =
        guest.device->registers.driver_features & BIT(VIRTIO_RING_F_INDIRECT_DESC);
    bool writing = direction == VIRTQ_TO_GUEST;

    for (unsigned count = 0; table && index < entries && count < VIRTQ_CHAIN_MAX;) {
        struct vring_desc descriptor;

        fetch(&descriptor, table + index * sizeof(descriptor), sizeof(descriptor));
        uintptr_t start = translate(descriptor.addr, descriptor.len);
        bool is_write = descriptor.flags & VRING_DESC_F_WRITE;
        bool is_last = !(descriptor.flags & VRING_DESC_F_NEXT);
        if (descriptor.flags & VRING_DESC_F_INDIRECT) {
            if (!may_go_indirect || !is_last || descriptor.len % sizeof(descriptor) != 0)
                return false;
            table = start, entries = descriptor.len / sizeof(descriptor), index = 0;
            may_go_indirect = false;
            continue;
        }
        total_bytes += descriptor.len;
        if (!start || total_bytes > UINT32_MAX ||
            (is_write ? direction == VIRTQ_FROM_GUEST : writing))
            return false;
        writing |= is_write && descriptor.len > 0;
        add(is_write ? &writable : &readable, start, descriptor.len, chain);
        add(&unread, start, is_write ? 0 : descriptor.len, chain);
        cost += descriptor.len / 64;
        if (is_last)
            return true;
        index = descriptor.next;
        count++;
    }
    return false;
}

static unsigned number_of(const struct virtq *queue)
{
    return queue - guest.device->queues;
}

static void revoke_all(unsigned chain)
{
    revoke_chain(&readable, chain);
    revoke_chain(&unread, chain);
    revoke_chain(&writable, chain);
}

static void judge_pop(const struct virtq *queue, uint16_t position, enum virtq_direction direction,
                      bool taken)
{
    const struct virtq_layout *layout = &guest.device->registers.layouts[number_of(queue)];
    const struct vring_avail *ring = (const void *)available_ring(layout);
    uint16_t head;

    require(ring && __builtin_popcount(layout->size) == 1 && layout->size <= VIRTQ_SIZE_MAX,
            "the device serves a queue that is not lawful");
    walk_needed.count = 0;
    fetch(&head, (uintptr_t)&ring->ring[position % layout->size], sizeof(head));
    unsigned chain = taken ? number_of(queue) * VIRTQ_SIZE_MAX + head : CHAINS_MAX;
    bool lawful = walk(layout, direction, head, chain);
    if (taken) {
        require(lawful, "the device took a chain that is not lawful");
        require(!index_fetched || (uint16_t)(ring->idx - position - 1) < layout->size,
                "the device took a chain that is not on offer");
        require(!chains[chain].held, "the device took a chain that it holds already");
        chains[chain].held = true;
        chains[chain].written_bytes = 0;
        held_counts[number_of(queue)]++;
    } else {
        revoke_all(chain);
    }
    for (size_t i = 0; i < walk_fetched.count; i++) {
        const struct grant *fetched = &walk_fetched.items[i];

        require(use_up(&walk_needed, fetched->start, fetched->end) == fetched->end,
                "a descriptor was fetched twice, or is not of the chain");
    }
}

WRAP(bool, virtq_pop, struct virtq *queue, enum virtq_direction direction,
     struct virtq_chain *chain)
{
    uint16_t position = queue->next_available;

    walk_fetched.count = 0;
    walked_index = available_ring(&guest.device->registers.layouts[number_of(queue)]) + 2;
    index_fetched = false;
    walking = true;
    bool taken = __real_virtq_pop(queue, direction, chain);
    walking = false;
    if (taken || walk_fetched.count > 0)
        judge_pop(queue, position, direction, taken);
    return taken;
}

static void release(const struct virtq *queue, uint16_t head, uint32_t written_bytes)
{
    unsigned chain = number_of(queue) * VIRTQ_SIZE_MAX + head;

    require(head < VIRTQ_SIZE_MAX && chains[chain].held, "a request was completed twice");
    require(written_bytes <= chains[chain].written_bytes,
            "the used length counts bytes that were not written");
    chains[chain].held = false;
    held_counts[number_of(queue)]--;
    revoke_all(chain);
}

WRAP(void, virtq_unpop, struct virtq *queue, uint16_t head)
{
    release(queue, head, 0);
    __real_virtq_unpop(queue, head);
}

WRAP(void, virtq_complete, struct virtq *queue, uint16_t head, uint32_t written_bytes)
{
    release(queue, head, written_bytes);
    __real_virtq_complete(queue, head, written_bytes);
}

WRAP(void, virtq_push, struct virtq *queue, uint16_t head, uint32_t written_bytes)
{
    release(queue, head, written_bytes);
    __real_virtq_push(queue, head, written_bytes);
}

/* As a snapshot does. */
static void take_dirty_log(void)
{
    uint64_t *dirty = (uint64_t *)guest.memory.dirty;

    if (!dirty)
        return;
    for (size_t i = 0; i < PAGE_WORDS; i++)
        require(!(pages_since_pause[i] & ~dirty[i]), "a page was written and not marked as dirty");
    memset(dirty, 0, sizeof(pages_since_pause));
    memset(pages_since_pause, 0, sizeof(pages_since_pause));
}

WRAP(bool, virtio_device_step, struct virtio_device *device, bool may_wait)
{
    bool was_running = device->run_state == VIRTIO_RUNNING;

    referee_watch(true);
    bool again = __real_virtio_device_step(device, may_wait);
    referee_watch(false);

    bool paused = device->run_state != VIRTIO_RUNNING;
    for (unsigned i = 0; i < VIRTIO_QUEUES_MAX; i++)
        require(held_counts[i] == 0 || (!paused && device->queues[i].size > 0),
                "a chain is held across a pause or a reset");
    if (paused && was_running)
        take_dirty_log();
    return again;
}

void referee_watch(bool on)
{
    judge_last_write();
    watching = on;
}

void referee_note_write(const void *data, size_t length)
{
    mark_pages(pages_written, (uintptr_t)data, length);
    cost += length;
}

uint64_t referee_cost(void)
{
    return cost;
}

void referee_start(void)
{
    guarded_start = (uintptr_t)guest.memory.host - GUARD_BYTES;
    for (size_t i = 0; i < PAGE_WORDS; i++) {
        for (; pages_written[i]; pages_written[i] &= pages_written[i] - 1) {
            size_t page = i * 64 + __builtin_ctzll(pages_written[i]);

            memset(guest.memory.host + (page << PAGE_SHIFT), 0, BIT(PAGE_SHIFT));
        }
    }
    memset(pages_since_pause, 0, sizeof(pages_since_pause));
    take_dirty_log();
    cost = 0;
}
