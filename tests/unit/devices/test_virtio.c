/* The virtqueue and the transport, under a device that copies each chain's input to its output. */
#include "tests/unit/devices/checks.h"

#define QUEUE_SIZE  16
#define STATUS_LIVE 0xf
#define RING        (&guest.queues[0].ring)

static bool holding; /* The device keeps its chains in flight, until it is drained. */
static uint16_t held[QUEUE_SIZE];
static unsigned held_count;

static void echo_work(struct virtio_device *device)
{
    struct virtq_chain chain;

    while (virtq_pop(&device->queues[0], VIRTQ_BOTH, &chain)) {
        if (holding)
            held[held_count++] = chain.head;
        else
            virtq_push(&device->queues[0], chain.head,
                       iov_copy(&chain.writable, 0, &chain.readable));
    }
}

static void echo_drain(struct virtio_device *device)
{
    while (held_count > 0)
        virtq_push(&device->queues[0], held[--held_count], 0);
}

static void attach(void)
{
    static const struct virtio_ops ops = {42, 2, .work = echo_work, .drain = echo_drain,
                                          .destroy = echo_drain};
    struct error err;

    guest_attach(virtio_device_create(sizeof(struct virtio_device), &ops, VIRTIO_ROLE_CONSOLE,
                                      &guest.host, &err),
                 &err);
}

static void set_up(void)
{
    guest_init();
    attach();
    driver_start(0, QUEUE_SIZE);
}

static void assert_echoes(void)
{
    char *out = guest_alloc(16, 1);

    driver_offer(0, (struct buffer[]){{guest_copy("ping", 4), 4}, {out, 16, true}}, 2);
    ck_assert_uint_eq(driver_wait_used(0).length, 4);
    ck_assert_str_eq(out, "ping");
}

static void assert_broken_until_reset(const char *reason)
{
    device_run();
    ck_assert(needs_reset());
    ck_assert(read_register(VIRTIO_MMIO_INTERRUPT_STATUS) & VIRTIO_MMIO_INT_CONFIG);
    ck_assert(take_signal(guest.device->irq_fd));
    const char *fault = virtio_device_take_fault(guest.device);
    assert_contains(fault, reason);
    ck_assert_ptr_null(virtio_device_take_fault(guest.device));

    unsigned used = driver_used_count(0);
    RING->desc[0] = (struct vring_desc){0};
    driver_publish(0, 0);
    write_register(VIRTIO_MMIO_QUEUE_NOTIFY, 0);
    device_run();
    ck_assert_uint_eq(driver_used_count(0), used);
    ck_assert_uint_eq(COUNTER(faults), 1);

    holding = false;
    driver_start(0, QUEUE_SIZE);
    ck_assert_uint_eq(read_register(VIRTIO_MMIO_STATUS), STATUS_LIVE);
    assert_echoes();
}

enum {
    NEXT = VRING_DESC_F_NEXT,
    WRITE = VRING_DESC_F_WRITE,
    INDIRECT = VRING_DESC_F_INDIRECT,
    TABLE = 0x1000, /* Where `table` below is put. */
};

static const struct {
    const char *reason;
    struct vring_desc ring[2], table[2];
} bad_chains[] = {
    {"outside guest memory", {{GUEST_LOW_BYTES - 1, 2}}},
    {"outside guest memory", {{GUEST_LOW_BYTES + 1, 0}}},
    {"outside guest memory", {{3 * GIB, 1}}},
    {"outside guest memory", {{GUEST_HIGH_BASE - 1, 2}}},
    {"outside guest memory", {{GUEST_HIGH_BASE + GUEST_HIGH_BYTES, 1}}},
    {"outside guest memory", {{UINT64_MAX - 3, 8}}},
    {"outside guest memory", {{0, UINT32_MAX}}},
    {"loops", {{0, 1, NEXT, 0}}},
    {"loops", {{0, 0, NEXT, 1}, {0, 0, NEXT, 0}}},
    {"4 GiB", {{0, GUEST_LOW_BYTES, NEXT, 0}}},
    {"outside its table", {{0, 1, NEXT, QUEUE_SIZE}}},
    {"read-only", {{0, 1, WRITE | NEXT, 1}, {0, 1}}},
    {"loops", {{TABLE, 32, INDIRECT}}, {{0, 1, NEXT, 1}, {0, 1, NEXT, 0}}},
    {"outside its table", {{TABLE, 16, INDIRECT}}, {{0, 1, NEXT, 1}}},
    {"outside its table", {{TABLE, 0, INDIRECT}}},
    {"bad address or length", {{TABLE, 17, INDIRECT}}},
    {"bad address or length", {{GUEST_LOW_BYTES - 16, 32, INDIRECT}}},
    {"where none may", {{TABLE, 16, INDIRECT | NEXT, 1}}},
    {"where none may", {{TABLE, 16, INDIRECT}}, {{TABLE, 16, INDIRECT}}},
    {"outside guest memory", {{TABLE, 16, INDIRECT}}, {{3 * GIB, 1}}},
};

START_TEST(a_bad_chain_stops_the_device)
{
    memcpy(RING->desc, bad_chains[_i].ring, sizeof(bad_chains[_i].ring));
    memcpy(guest.memory.host + TABLE, bad_chains[_i].table, sizeof(bad_chains[_i].table));
    driver_publish(0, 0);
    assert_broken_until_reset(bad_chains[_i].reason);
}

START_TEST(a_head_outside_the_table_stops_the_device)
{
    driver_publish(0, _i ? UINT16_MAX : QUEUE_SIZE);
    assert_broken_until_reset("outside its table");
}

START_TEST(more_available_than_fit_stops_the_device)
{
    RING->avail->idx = _i ? UINT16_MAX : QUEUE_SIZE + 1;
    write_register(VIRTIO_MMIO_QUEUE_NOTIFY, 0);
    assert_broken_until_reset("more chains");
}

START_TEST(a_head_in_flight_stops_the_device)
{
    holding = true;
    driver_publish(0, driver_offer_one(0, guest_alloc(1, 1), 1, false));
    assert_broken_until_reset("in flight");
}

START_TEST(indirect_tables_must_be_negotiated)
{
    driver_start(BIT(VIRTIO_RING_F_INDIRECT_DESC), QUEUE_SIZE);
    driver_offer_indirect(0, &(struct buffer){guest_alloc(1, 1), 1}, 1);
    assert_broken_until_reset("where none may");
}

START_TEST(a_chain_has_a_limit_of_buffers)
{
    struct buffer buffers[VIRTQ_CHAIN_MAX + 1];

    for (unsigned i = 0; i < ARRAY_SIZE(buffers); i++)
        buffers[i] = (struct buffer){guest_alloc(1, 1), 1, i >= 100};
    driver_offer_indirect(0, buffers, VIRTQ_CHAIN_MAX);
    ck_assert_uint_eq(driver_wait_used(0).length, 100);
    driver_offer_indirect(0, buffers, VIRTQ_CHAIN_MAX + 1);
    assert_broken_until_reset("too long");
}

START_TEST(the_last_byte_of_each_region_is_usable)
{
    uint8_t *low = guest.memory.host + GUEST_LOW_BYTES - 1;
    uint8_t *high = low + GUEST_HIGH_BYTES;

    *low = 'x';
    driver_offer(0, (struct buffer[]){{low, 1}, {low, 0}, {high, 1, true}}, 3);
    ck_assert_uint_eq(driver_wait_used(0).length, 1);
    ck_assert_uint_eq(*high, 'x');
}

START_TEST(a_chain_may_end_in_an_unaligned_indirect_table)
{
    char *out = guest_alloc(8, 1);
    struct vring_desc table[] = {{guest_address(guest_copy("cd", 2)), 2, NEXT, 1},
                                 {guest_address(out), 8, WRITE}};
    void *place = memcpy((char *)guest_alloc(64, 16) + 1, table, sizeof(table));

    driver_offer(0, (struct buffer[]){{guest_copy("ab", 2), 2}, {out, 8, true}}, 2);
    RING->desc[1] = (struct vring_desc){guest_address(place), sizeof(table), INDIRECT};
    ck_assert_uint_eq(driver_wait_used(0).length, 4);
    ck_assert_str_eq(out, "abcd");
}

START_TEST(a_chain_is_a_copy)
{
    struct virtq_chain chain;
    void *data = guest_alloc(8, 1);

    driver_offer_one(0, data, 8, false);
    ck_assert(virtq_pop(&guest.device->queues[0], VIRTQ_FROM_GUEST, &chain));
    RING->desc[0] = (struct vring_desc){3 * GIB, UINT32_MAX, WRITE};
    ck_assert_ptr_eq(chain.readable.parts[0].iov_base, data);
    ck_assert_uint_eq(chain.readable.size_bytes, 8);
}

START_TEST(a_queue_of_one_direction_refuses_the_other)
{
    struct virtq_chain chain;

    driver_offer_one(0, guest_alloc(8, 1), 8, _i);
    ck_assert(!virtq_pop(&guest.device->queues[0], _i ? VIRTQ_FROM_GUEST : VIRTQ_TO_GUEST, &chain));
    assert_broken_until_reset("is marked as");
}

/* The driver notifies only when asked to, so this also hangs if the device forgets to ask. */
START_TEST(event_index_holds_across_the_wrap)
{
    void *data = guest_alloc(1, 1);
    unsigned wrong = 0;

    for (unsigned sent = 0; sent < UINT16_MAX + 100; sent += 3) {
        struct used used;

        vring_used_event(RING) = sent + 1;
        for (unsigned i = 0; i < 3; i++) {
            driver_offer_one(0, data, 1, false);
            virtio_device_step(guest.device, true);
            wrong += take_signal(guest.device->irq_fd) != (i == 1);
        }
        while (driver_take_used(0, &used))
            continue;
    }
    ck_assert_uint_eq(wrong, 0);
    ck_assert_uint_lt(guest.queues[0].next_used, 200);
}

START_TEST(a_batch_costs_one_notification_and_one_interrupt)
{
    uint64_t count;

    take_signal(guest.device->wake_fd);
    driver_offer_room(0, QUEUE_SIZE, 1);
    device_run();
    ck_assert_uint_eq(driver_used_count(0), QUEUE_SIZE);
    ck_assert(read(guest.device->wake_fd, &count, 8) == 8 && count == 1);
    ck_assert(read(guest.device->irq_fd, &count, 8) == 8 && count == 1);
    ck_assert(device_is_idle());
}

START_TEST(without_event_index_the_flag_decides)
{
    driver_start(BIT(VIRTIO_RING_F_EVENT_IDX), QUEUE_SIZE);
    RING->avail->flags = VRING_AVAIL_F_NO_INTERRUPT;
    assert_echoes();
    ck_assert(!virtio_device_interrupt_pending(guest.device));
    RING->avail->flags = 0;
    assert_echoes();
    ck_assert_uint_eq(read_register(VIRTIO_MMIO_INTERRUPT_STATUS), VIRTIO_MMIO_INT_VRING);
    write_register(VIRTIO_MMIO_INTERRUPT_ACK, VIRTIO_MMIO_INT_VRING);
    ck_assert(!virtio_device_interrupt_pending(guest.device));
}

static const struct {
    const char *reason;
    uint32_t offset, value;
} bad_layouts[] = {
    {"power of two", VIRTIO_MMIO_QUEUE_NUM, 0},
    {"power of two", VIRTIO_MMIO_QUEUE_NUM, 12},
    {"power of two", VIRTIO_MMIO_QUEUE_NUM, 512},
    {"power of two", VIRTIO_MMIO_QUEUE_NUM, 0x10010},
    {"misaligned", VIRTIO_MMIO_QUEUE_DESC_LOW, 8},
    {"misaligned", VIRTIO_MMIO_QUEUE_AVAIL_LOW, 1},
    {"misaligned", VIRTIO_MMIO_QUEUE_USED_LOW, 2},
    {"outside", VIRTIO_MMIO_QUEUE_DESC_HIGH, UINT32_MAX},
    {"outside", VIRTIO_MMIO_QUEUE_DESC_LOW, GUEST_HIGH_BYTES - 16 * (QUEUE_SIZE - 1)},
    /* All but the event index fits. */
    {"outside", VIRTIO_MMIO_QUEUE_AVAIL_LOW, GUEST_HIGH_BYTES - 4 - 2 * QUEUE_SIZE},
    {"outside", VIRTIO_MMIO_QUEUE_USED_LOW, GUEST_HIGH_BYTES - 4 - 8 * QUEUE_SIZE},
};

START_TEST(a_bad_layout_stops_the_device)
{
    driver_negotiate(0);
    driver_set_up_queues(QUEUE_SIZE);
    write_register(VIRTIO_MMIO_QUEUE_READY, 0);
    write_register(bad_layouts[_i].offset, bad_layouts[_i].value);
    write_register(VIRTIO_MMIO_QUEUE_READY, 1);
    driver_finish();
    assert_broken_until_reset(bad_layouts[_i].reason);
}

START_TEST(registers_identify_the_device)
{
    attach();
    take_signal(guest.host.control_fd);
    ck_assert(!virtio_device_probed(guest.device));
    ck_assert_uint_eq(read_register(VIRTIO_MMIO_MAGIC_VALUE), 0x74726976);
    ck_assert(virtio_device_probed(guest.device) && take_signal(guest.host.control_fd));
    ck_assert_uint_eq(read_register(VIRTIO_MMIO_VERSION), 2);
    ck_assert_uint_eq(read_register(VIRTIO_MMIO_DEVICE_ID), 42);
    ck_assert_uint_eq(read_register(VIRTIO_MMIO_QUEUE_NUM_MAX), 256);
    ck_assert_uint_eq(read_register(VIRTIO_MMIO_SHM_LEN_LOW), UINT32_MAX);
    ck_assert(!take_signal(guest.host.control_fd));
}

START_TEST(odd_accesses_read_zeros_and_change_nothing)
{
    const uint64_t zero = 0;
    unsigned wrong = 0;

    memset(guest.device->config, 0xee, sizeof(guest.device->config));
    for (uint64_t step = 0; step < 2 * VIRTIO_MMIO_WINDOW_BYTES; step++) {
        uint64_t offset = step - 16;

        for (size_t length = 1; length <= 8; length++) {
            bool config = offset - VIRTIO_MMIO_CONFIG < VIRTIO_CONFIG_MAX_BYTES && length <= 4 &&
                          length != 3 && offset % length == 0;
            uint8_t data[8] = {1, 1, 1, 1, 1, 1, 1, 1};

            if (offset < VIRTIO_MMIO_CONFIG && length == 4 && offset % 4 == 0)
                continue;
            virtio_mmio_write(guest.device, offset, &zero, length);
            virtio_mmio_read(guest.device, offset, data, length);
            wrong += !is_filled(data, config ? 0xee : 0, length);
            wrong += !is_filled(data + length, 1, 8 - length);
        }
    }
    ck_assert_uint_eq(wrong, 0);
    assert_echoes();
}

START_TEST(selectors_out_of_range_select_nothing)
{
    uint32_t select = _i ? UINT32_MAX : 2;

    driver_negotiate(0);
    write_register(VIRTIO_MMIO_DEVICE_FEATURES_SEL, select);
    ck_assert_uint_eq(read_register(VIRTIO_MMIO_DEVICE_FEATURES), 0);
    write_register(VIRTIO_MMIO_QUEUE_SEL, select);
    write_register(VIRTIO_MMIO_QUEUE_NUM, 1);
    write_register(VIRTIO_MMIO_QUEUE_READY, 1);
    ck_assert_uint_eq(read_register(VIRTIO_MMIO_QUEUE_NUM_MAX), 0);
    ck_assert_uint_eq(read_register(VIRTIO_MMIO_QUEUE_READY), 0);
}

START_TEST(features_and_status_follow_their_order)
{
    driver_negotiate(BIT(VIRTIO_F_VERSION_1));
    driver_finish();
    ck_assert_uint_eq(read_register(VIRTIO_MMIO_STATUS), 3);
    write_register(VIRTIO_MMIO_QUEUE_READY, 1);
    ck_assert_uint_eq(read_register(VIRTIO_MMIO_QUEUE_READY), 0);

    write_register(VIRTIO_MMIO_DRIVER_FEATURES, 3); /* Version 1, and one that is not offered. */
    write_register(VIRTIO_MMIO_STATUS, 11);
    ck_assert_uint_eq(read_register(VIRTIO_MMIO_STATUS), 3);
    write_register(VIRTIO_MMIO_DRIVER_FEATURES, 1);
    write_register(VIRTIO_MMIO_STATUS, 11);
    write_register(VIRTIO_MMIO_STATUS, 3);
    ck_assert_uint_eq(read_register(VIRTIO_MMIO_STATUS), 11);
}

START_TEST(a_ready_queue_keeps_its_layout)
{
    driver_negotiate(0);
    driver_set_up_queues(QUEUE_SIZE);
    write_register(VIRTIO_MMIO_QUEUE_NUM, 3);
    driver_finish();
    assert_echoes();
}

START_TEST(set_up_cannot_change_under_a_running_device)
{
    struct virtio_registers before;

    write_register(VIRTIO_MMIO_QUEUE_SEL, 0);
    memcpy(&before, &guest.device->registers, sizeof(before));
    write_register(VIRTIO_MMIO_DRIVER_FEATURES, 0);
    write_register(VIRTIO_MMIO_QUEUE_NUM, 1);
    for (uint64_t at = VIRTIO_MMIO_QUEUE_DESC_LOW; at <= VIRTIO_MMIO_QUEUE_USED_HIGH; at += 4)
        write_register(at, 0x100);
    ck_assert_mem_eq(&before, &guest.device->registers, sizeof(before));
    assert_echoes();
}

START_TEST(a_reset_or_a_withdrawn_queue_ends_its_io_first)
{
    holding = true;
    driver_offer_room(0, 3, 1);
    device_run();
    ck_assert_uint_eq(held_count, 3);

    write_register(VIRTIO_MMIO_QUEUE_SEL, 0);
    write_register(_i ? VIRTIO_MMIO_STATUS : VIRTIO_MMIO_QUEUE_READY, 0);
    ck_assert_uint_eq(driver_used_count(0), 3);
    ck_assert(virtio_device_interrupt_pending(guest.device) == !_i);
    write_register(VIRTIO_MMIO_QUEUE_READY, 1);
    ck_assert_uint_eq(read_register(VIRTIO_MMIO_QUEUE_READY), 0);
    driver_offer_room(0, 1, 1);
    device_run();
    ck_assert_uint_eq(held_count, 0);
}

START_TEST(a_pause_drains_and_then_leaves_memory_alone)
{
    holding = true;
    driver_offer_room(0, 2, 1);
    device_run();
    virtio_device_request(guest.device, VIRTIO_PAUSED);
    ck_assert(!virtio_device_settled(guest.device));
    device_enter(VIRTIO_PAUSED);
    ck_assert_uint_eq(driver_used_count(0), 2);

    holding = false;
    driver_offer_room(0, 1, 1);
    device_run();
    ck_assert_uint_eq(driver_used_count(0), 2);
    ck_assert(device_is_idle());
    device_enter(VIRTIO_RUNNING);
    ck_assert_uint_eq(driver_used_count(0), 3);
}

START_TEST(a_load_raises_the_interrupt_and_looks_at_the_queues)
{
    assert_echoes();
    device_save();
    driver_offer(0, (struct buffer[]){{guest_copy("a", 1), 1}, {guest_alloc(1, 1), 1, true}}, 2);
    vring_used_event(RING) = 100;

    attach();
    ck_assert_pstr_eq(device_load(), NULL);
    ck_assert(virtio_device_probed(guest.device));
    device_run_checking_dirty_pages();
    ck_assert(take_signal(guest.device->irq_fd));
    ck_assert_uint_eq(driver_used_count(0), 1);
}

START_TEST(any_phase_can_be_saved)
{
    driver_negotiate(0);
    driver_set_up_queues(QUEUE_SIZE);
    for (unsigned phase = 0; phase < 3; phase++) {
        device_save();
        attach();
        ck_assert_pstr_eq(device_load(), NULL);
        device_enter(VIRTIO_RUNNING);
        if (phase == 0) {
            driver_finish();
        } else if (phase == 1) {
            assert_echoes();
            driver_publish(0, QUEUE_SIZE);
            device_run();
        }
    }
    ck_assert(needs_reset());
}

/* The offsets are those of the format, which may never change. */
static const struct {
    const char *reason;
    unsigned offset;
    uint8_t value;
} bad_states[] = {
    {"another kind", 0, 1},      {"status is impossible", 4, 7}, {"feature", 20, 1},
    {"impossible", 24, 0},       {"too many queues", 28, 7},     {"interrupt status", 32, 4},
    {"neither 0 nor 1", 40, 2},  {"power of two", 42, 3},        {"misaligned", 46, 1},
    {"outside guest", 61, 0x80},
};

START_TEST(loaded_state_is_checked_like_live_state)
{
    device_save();
    ck_assert_uint_eq(guest.saved_bytes, 42 + 2 * 30);
    guest.saved[bad_states[_i].offset] = bad_states[_i].value;
    attach();
    const char *failure = device_load();
    ck_assert_ptr_nonnull(failure);
    assert_contains(failure, bad_states[_i].reason);
}

void unit_add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, NULL);
    tcase_add_loop_test(tests, a_bad_chain_stops_the_device, 0, ARRAY_SIZE(bad_chains));
    tcase_add_loop_test(tests, a_head_outside_the_table_stops_the_device, 0, 2);
    tcase_add_loop_test(tests, more_available_than_fit_stops_the_device, 0, 2);
    tcase_add_test(tests, a_head_in_flight_stops_the_device);
    tcase_add_test(tests, indirect_tables_must_be_negotiated);
    tcase_add_test(tests, a_chain_has_a_limit_of_buffers);
    tcase_add_test(tests, the_last_byte_of_each_region_is_usable);
    tcase_add_test(tests, a_chain_may_end_in_an_unaligned_indirect_table);
    tcase_add_test(tests, a_chain_is_a_copy);
    tcase_add_loop_test(tests, a_queue_of_one_direction_refuses_the_other, 0, 2);
    tcase_add_test(tests, event_index_holds_across_the_wrap);
    tcase_add_test(tests, a_batch_costs_one_notification_and_one_interrupt);
    tcase_add_test(tests, without_event_index_the_flag_decides);
    tcase_add_loop_test(tests, a_bad_layout_stops_the_device, 0, ARRAY_SIZE(bad_layouts));
    tcase_add_test(tests, registers_identify_the_device);
    tcase_add_test(tests, odd_accesses_read_zeros_and_change_nothing);
    tcase_add_loop_test(tests, selectors_out_of_range_select_nothing, 0, 2);
    tcase_add_test(tests, features_and_status_follow_their_order);
    tcase_add_test(tests, a_ready_queue_keeps_its_layout);
    tcase_add_test(tests, set_up_cannot_change_under_a_running_device);
    tcase_add_loop_test(tests, a_reset_or_a_withdrawn_queue_ends_its_io_first, 0, 2);
    tcase_add_test(tests, a_pause_drains_and_then_leaves_memory_alone);
    tcase_add_test(tests, a_load_raises_the_interrupt_and_looks_at_the_queues);
    tcase_add_test(tests, any_phase_can_be_saved);
    tcase_add_loop_test(tests, loaded_state_is_checked_like_live_state, 0, ARRAY_SIZE(bad_states));
}
