/* The disk's requests and its set-up, on real files. */
#include "base/io.h"
#include "tests/unit/devices/disk_driver.h"

#include <fcntl.h>
#include <sys/stat.h>

enum {
    IN = VIRTIO_BLK_T_IN,
    OUT = VIRTIO_BLK_T_OUT,
    DISCARD = VIRTIO_BLK_T_DISCARD,
    ZEROES = VIRTIO_BLK_T_WRITE_ZEROES,
    OK = VIRTIO_BLK_S_OK,
    IOERR = VIRTIO_BLK_S_IOERR,
    UNSUPP = VIRTIO_BLK_S_UNSUPP,
    SECTORS = DISK_BYTES / SECTOR,
};

static void set_up(void)
{
    guest_init();
    make_image("disk", DISK_BYTES);
}

static uint32_t capacity(void)
{
    return read_register(VIRTIO_MMIO_CONFIG);
}

START_TEST(data_crosses_both_ways)
{
    uint8_t *data = guest_alloc(MIB, 4096);

    disk_start((struct block_config){.engine = _i});
    ck_assert_int_eq(virtio_device_role(guest.device),
                     _i == BLOCK_ENGINE_SYNC ? VIRTIO_ROLE_BLOCK_SYNC : VIRTIO_ROLE_BLOCK_URING);
    ck_assert_uint_eq(capacity(), SECTORS);
    ck_assert_int_eq(disk_request(IN, 3, data, MIB), OK);
    ck_assert(is_pattern(data, 3 * SECTOR, MIB));
    ck_assert_int_eq(disk_request(OUT, SECTORS - 2, guest_pattern(7, 1024), 1024), OK);
    ck_assert(is_pattern(image_bytes("disk", DISK_BYTES) + DISK_BYTES - 1024, 7, 1024));
    ck_assert(COUNTER(bytes_in) == MIB && COUNTER(bytes_out) == 1024 && COUNTER(errors) == 0);
    device_run();
    ck_assert(device_is_idle());
}

START_TEST(a_request_may_be_split_anywhere)
{
    struct virtio_blk_outhdr header = {.type = IN, .sector = 1};
    uint8_t *in = guest_copy(&header, sizeof(header));

    disk_start((struct block_config){.engine = _i});
    for (unsigned cut = 0; cut <= sizeof(header); cut++) {
        uint8_t *out = memset(guest_alloc(SECTOR + 1, 1), 0xff, SECTOR + 1);
        struct buffer chain[] = {{in, cut},
                                 {in + cut, sizeof(header) - cut},
                                 {out, 32 * cut, true},
                                 {out + 32 * cut, SECTOR + 1 - 32 * cut, true}};

        driver_offer(0, chain, ARRAY_SIZE(chain));
        ck_assert_uint_eq(driver_wait_used(0).length, SECTOR + 1);
        ck_assert(is_pattern(out, SECTOR, SECTOR) && out[SECTOR] == OK);
    }
}

START_TEST(a_bad_request_fails_alone_and_the_image_never_grows)
{
    const uint64_t bad_sectors[] = {SECTORS - 1, SECTORS, BIT(55), BIT(63), UINT64_MAX};
    uint8_t *data = guest_alloc(1024, 1);

    disk_start((struct block_config){.engine = _i});
    for (unsigned i = 0; i < ARRAY_SIZE(bad_sectors); i++) {
        ck_assert_int_eq(disk_request(IN, bad_sectors[i], data, 1024), IOERR);
        ck_assert_int_eq(disk_request(OUT, bad_sectors[i], data, 1024), IOERR);
        ck_assert_int_eq(disk_range(DISCARD, bad_sectors[i], 2, 0), IOERR);
        ck_assert_int_eq(disk_range(ZEROES, bad_sectors[i], 2, 0), IOERR);
    }
    ck_assert_int_eq(disk_request(OUT, 0, data, 100), IOERR);
    ck_assert_int_eq(disk_request(ZEROES, 0, data, 32), IOERR);
    ck_assert_int_eq(disk_range(ZEROES, 0, UINT32_MAX, 0), IOERR);
    ck_assert_int_eq(disk_range(ZEROES, 0, 1, 2), UNSUPP);
    ck_assert_int_eq(disk_range(DISCARD, 0, 1, 1), UNSUPP);
    ck_assert_int_eq(disk_request(99, 0, data, 0), UNSUPP);

    driver_offer(0, (struct buffer[]){{data, 15}, {data + 16, 1, true}}, 2);
    ck_assert_uint_eq(driver_wait_used(0).length, 1);
    ck_assert(data[16] == IOERR && is_filled(data + 17, 0, 1000));
    ck_assert(is_pattern(image_bytes("disk", DISK_BYTES), 0, DISK_BYTES));
    ck_assert_int_eq(disk_request(IN, 0, data, 1024), OK);
}

START_TEST(data_of_the_wrong_direction_or_past_the_limit_fails)
{
    struct virtio_blk_outhdr header = {.type = _i == 1 ? OUT : IN};
    uint8_t *status = guest_alloc(1, 1);
    struct buffer data = {guest_alloc(24 * MIB, 1), _i == 2 ? 24 * MIB : SECTOR, _i != 0};
    struct buffer chain[] = {
        {guest_copy(&header, sizeof(header)), sizeof(header)}, data, data, data, {status, 1, true}};

    ck_assert_int_eq(truncate("disk", GIB), 0);
    disk_start((struct block_config){0});
    driver_offer(0, chain, ARRAY_SIZE(chain));
    ck_assert(driver_wait_used(0).length == !data.writable && *status == IOERR);
}

START_TEST(a_request_with_no_status_stops_the_device)
{
    disk_start((struct block_config){0});
    driver_offer_one(0, guest_alloc(16, 1), 16, false);
    device_run();
    ck_assert(needs_reset());
}

START_TEST(the_serial_is_padded_and_bounded)
{
    uint8_t *id = memset(guest_alloc(32, 1), 0xff, 32);

    disk_start((struct block_config){.serial = "root\0stale"});
    disk_submit(VIRTIO_BLK_T_GET_ID, 0, id, 32);
    ck_assert_uint_eq(driver_wait_used(0).length, 20);
    ck_assert(memcmp(id, "root", 4) == 0 && is_filled(id + 4, 0, 16) && id[20] == 0xff);
    disk_submit(VIRTIO_BLK_T_GET_ID, 0, id, 20);
    ck_assert_uint_eq(driver_wait_used(0).length, 21);
}

START_TEST(zeroes_and_discard_clear_their_range_only)
{
    struct stat before, after;

    disk_start((struct block_config){.engine = _i});
    ck_assert_int_eq(disk_range(ZEROES, 1, 2, 0), OK);
    ck_assert_int_eq(disk_range(ZEROES, 3, 9, VIRTIO_BLK_WRITE_ZEROES_FLAG_UNMAP), OK);
    const uint8_t *image = image_bytes("disk", DISK_BYTES);
    ck_assert(is_pattern(image, 0, SECTOR) && is_filled(image + SECTOR, 0, 11 * SECTOR));
    ck_assert(is_pattern(image + 12 * SECTOR, 12 * SECTOR, MIB));

    ck_assert_int_eq(stat("disk", &before), 0);
    ck_assert_int_eq(disk_range(DISCARD, SECTORS / 2, SECTORS / 2, 0), OK);
    ck_assert_int_eq(stat("disk", &after), 0);
    ck_assert(after.st_blocks < before.st_blocks && after.st_size == DISK_BYTES);
}

START_TEST(a_read_only_disk_is_opened_and_stays_so)
{
    disk_start((struct block_config){.engine = _i, .read_only = true});
    ck_assert(offered_features() & BIT(VIRTIO_BLK_F_RO));
    ck_assert_int_eq(fcntl(block_of(guest.device)->engine.disk.fds[DISK_DATA], F_GETFL) & O_ACCMODE,
                     O_RDONLY);
    ck_assert_int_eq(disk_request(OUT, 0, guest_alloc(SECTOR, 1), SECTOR), IOERR);
    ck_assert_int_eq(disk_range(DISCARD, 0, 8, 0), IOERR);
    ck_assert_int_eq(disk_range(ZEROES, 0, 8, 0), IOERR);
    ck_assert_int_eq(disk_request(VIRTIO_BLK_T_FLUSH, 0, NULL, 0), OK);
    ck_assert(is_pattern(image_bytes("disk", DISK_BYTES), 0, DISK_BYTES));
}

/* Each engine, without and with direct I/O. */
START_TEST(the_last_sector_of_an_odd_size_is_padded)
{
    const uint64_t size = 300000000, last = size / SECTOR, present = size % SECTOR;
    uint8_t *data = memset(guest_pattern(0, 2 * SECTOR), 0x11, SECTOR + present);
    struct stat info;

    ck_assert_int_eq(truncate("disk", size), 0);
    disk_start((struct block_config){.engine = BLOCK_ENGINE_URING + _i % 2, .direct = _i / 2});
    ck_assert_uint_eq(capacity(), last + 1);
    ck_assert_int_eq(disk_request(OUT, last - 1, data, 2 * SECTOR), IOERR);
    memset(data + SECTOR + present, 0, SECTOR - present);
    ck_assert_int_eq(disk_request(OUT, last - 1, data, 2 * SECTOR), OK);

    ck_assert_int_eq(disk_request(IN, last - 1, memset(data, 0xff, 2 * SECTOR), 2 * SECTOR), OK);
    ck_assert(is_filled(data, 0x11, SECTOR + present));
    ck_assert(is_filled(data + SECTOR + present, 0, SECTOR - present));
    ck_assert_int_eq(disk_range(ZEROES, last, 1, 0), OK);
    ck_assert_int_eq(disk_request(IN, last, data, SECTOR), OK);
    ck_assert(is_filled(data, 0, SECTOR));
    ck_assert(stat("disk", &info) == 0 && (uint64_t)info.st_size == size);
}

START_TEST(an_empty_disk_is_allowed)
{
    make_image("disk", 0);
    disk_start((struct block_config){.direct = _i});
    ck_assert_uint_eq(capacity(), 0);
    ck_assert_int_eq(disk_request(IN, 0, guest_alloc(SECTOR, 1), SECTOR), IOERR);
}

START_TEST(direct_io_takes_unaligned_requests)
{
    const uint32_t length = BOUNCE_BYTES + 3 * SECTOR;
    uint8_t *data = (uint8_t *)guest_alloc(length + 1, 4096) + 1;

    disk_start((struct block_config){.engine = _i, .direct = true});
    struct disk *disk = &block_of(guest.device)->engine.disk;
    ck_assert(fcntl(disk->fds[DISK_DATA], F_GETFL) & O_DIRECT);
    ck_assert_uint_eq(
        read_register(VIRTIO_MMIO_CONFIG + offsetof(struct virtio_blk_config, blk_size)),
        disk->alignment);

    /* As on a host with large blocks, whose neighbours in the block must survive. */
    disk->alignment = 4096;
    ck_assert_int_eq(disk_request(IN, 3, data, length), OK);
    ck_assert(is_pattern(data, 3 * SECTOR, length));
    ck_assert_int_eq(disk_request(OUT, 9, memset(data, 0x22, length), length), OK);
    const uint8_t *image = image_bytes("disk", DISK_BYTES);
    ck_assert(is_pattern(image, 0, 9 * SECTOR) && is_filled(image + 9 * SECTOR, 0x22, length));
    ck_assert(is_pattern(image + 9 * SECTOR + length, 9 * SECTOR + length, MIB));
}

START_TEST(a_writable_disk_has_one_user)
{
    struct block_config shared = {"disk", .read_only = true};
    struct error err;

    disk_start((struct block_config){.engine = _i});
    assert_contains(disk_refusal((struct block_config){0}), "disk disk is in use");
    assert_contains(disk_refusal(shared), "is in use");

    /* The lock goes at once, although a ring's files linger. */
    disk_start(shared);
    struct virtio_device *second = block_create(&shared, false, &guest.host, &err);
    ck_assert_ptr_nonnull(second);
    assert_contains(disk_refusal((struct block_config){0}), "is in use");
    virtio_device_destroy(second);
}

START_TEST(what_is_no_disk_is_refused_with_a_cure)
{
    ck_assert_int_eq(mkfifo("fifo", 0600), 0);
    assert_contains(disk_refusal((struct block_config){"fifo", .read_only = true}), "not a file");
    assert_contains(disk_refusal((struct block_config){".", .read_only = true}), "not a file");
    assert_contains(disk_refusal((struct block_config){"missing"}), "check the path");
    make_image("a disk, größer", SECTOR);
    disk_start((struct block_config){"a disk, größer"});
    ck_assert_uint_eq(capacity(), 1);
}

/* Version 3, clusters of 64 KiB, and the reference counts in the second. */
static const uint8_t qcow2[SECTOR] = {'Q', 'F', 'I', 0xfb, [7] = 3, [23] = 16, [53] = 1};

static void overwrite_disk(const void *start, size_t length, size_t size_bytes)
{
    AUTO_CLOSE int fd = open("disk", O_WRONLY | O_TRUNC);

    ck_assert(write_full(fd, start, length) == 0 && ftruncate(fd, (off_t)size_bytes) == 0);
}

START_TEST(qcow2_is_refused_with_the_conversion)
{
    disk_start((struct block_config){0});
    guest_detach();
    overwrite_disk(qcow2, sizeof(qcow2), 196616);
    const char *message = disk_refusal((struct block_config){.direct = _i});
    assert_contains(message, "qemu-img convert -O raw disk ");
    assert_contains(message, ",raw");
    disk_start((struct block_config){.raw = true, .read_only = true});
}

START_TEST(a_guest_cannot_make_its_disk_look_like_qcow2)
{
    uint8_t *data = guest_copy(qcow2, SECTOR);

    overwrite_disk(qcow2, 4, DISK_BYTES);
    disk_start((struct block_config){0});
    ck_assert_int_eq(disk_request(OUT, 0, data, SECTOR), OK);
    disk_start((struct block_config){.read_only = _i});
    ck_assert_int_eq(disk_request(IN, 0, memset(data, 0, SECTOR), SECTOR), OK);
    ck_assert_mem_eq(data, qcow2, SECTOR);
}

static void swap_to(struct block_config config)
{
    struct error err;

    ck_assert_msg(block_swap(guest.device, &config, &err) == 0, "%s", err.message);
    device_settle();
    ck_assert_int_eq(block_swap_error(guest.device), 0);
}

START_TEST(a_swap_tells_the_guest_and_frees_the_old_disk)
{
    uint8_t *data = guest_alloc(SECTOR, 1);
    struct error err;

    make_image("empty", 0);
    disk_start((struct block_config){"empty", .engine = _i});
    uint32_t generation = read_register(VIRTIO_MMIO_CONFIG_GENERATION);
    swap_to((struct block_config){"disk"});
    ck_assert_uint_eq(read_register(VIRTIO_MMIO_INTERRUPT_STATUS), VIRTIO_MMIO_INT_CONFIG);
    ck_assert_uint_ne(read_register(VIRTIO_MMIO_CONFIG_GENERATION), generation);
    ck_assert_uint_eq(capacity(), SECTORS);
    ck_assert_int_eq(disk_request(IN, 5, data, SECTOR), OK);
    ck_assert(is_pattern(data, 5 * SECTOR, SECTOR));

    ck_assert_int_eq(block_swap(guest.device, &(struct block_config){"missing"}, &err), -1);
    struct virtio_device *other =
        block_create(&(struct block_config){"empty"}, false, &guest.host, &err);
    ck_assert_ptr_nonnull(other);
    ck_assert_int_eq(block_swap(guest.device, &(struct block_config){"empty"}, &err), -1);
    virtio_device_destroy(other);

    /* A swap to the same file is how a disk is resized. */
    ck_assert_int_eq(truncate("disk", 2 * DISK_BYTES + 1), 0);
    swap_to((struct block_config){"disk", .direct = true});
    ck_assert_uint_eq(capacity(), 2 * SECTORS + 1);
    ck_assert_int_eq(disk_request(IN, 2 * SECTORS, data, SECTOR), OK);
    assert_contains(disk_refusal((struct block_config){0}), "is in use");
}

START_TEST(a_swap_during_the_probe_is_announced_after_it)
{
    disk_attach((struct block_config){0});
    swap_to((struct block_config){"disk"});
    ck_assert(!virtio_device_interrupt_pending(guest.device));
    driver_start(0, 8);
    ck_assert_uint_eq(read_register(VIRTIO_MMIO_INTERRUPT_STATUS), VIRTIO_MMIO_INT_CONFIG);
}

START_TEST(a_load_goes_on_with_waiting_requests)
{
    uint8_t *data = guest_alloc(3 * 4096, 1);

    disk_start((struct block_config){.engine = _i});
    ck_assert_int_eq(disk_request(IN, 0, data, SECTOR), OK);
    device_save();
    const uint8_t *status = disk_submit(IN, 8, data, 3 * 4096);

    make_image("small", SECTOR);
    disk_attach((struct block_config){"small"});
    ck_assert_pstr_eq(device_load(), "a disk's size is not what it was");
    disk_attach((struct block_config){.read_only = true});
    ck_assert_ptr_nonnull(device_load());
    disk_attach((struct block_config){.engine = BLOCK_ENGINE_URING + BLOCK_ENGINE_SYNC - _i});
    ck_assert_pstr_eq(device_load(), NULL);
    device_run_checking_dirty_pages();
    ck_assert(*status == OK && is_pattern(data, 8 * SECTOR, 3 * 4096));
}

START_TEST(a_turn_has_a_budget)
{
    disk_start((struct block_config){.engine = BLOCK_ENGINE_SYNC});
    for (unsigned i = 0; i < VIRTQ_SIZE_MAX; i++)
        disk_submit(IN, 0, NULL, 0);
    ck_assert(virtio_device_step(guest.device, false));
    ck_assert_uint_eq(driver_used_count(0), BLOCK_TURN_BUDGET);
    device_run();
    ck_assert_uint_eq(driver_used_count(0), VIRTQ_SIZE_MAX);
}

/* The refill takes so long that only skipped time counts. */
START_TEST(limits_hold_requests_back)
{
    const uint64_t day_ms = 86400000, day_ns = day_ms * NS_PER_MS;
    struct rate_limit_config limit = {0};
    void *data = guest_alloc(4096, 1);

    if (_i)
        limit.bytes = (struct bucket_config){10 * 4096, day_ms, 5 * 4096};
    else
        limit.operations = (struct bucket_config){10, day_ms, 5};
    disk_start((struct block_config){.engine = BLOCK_ENGINE_SYNC, .limit = limit});
    for (unsigned i = 0; i < 200; i++)
        disk_submit(IN, 0, data, 4096);
    device_run();
    ck_assert_uint_eq(driver_used_count(0), 15);
    ck_assert_uint_eq(COUNTER(throttled), 1);

    block_set_limit(guest.device, &limit);
    device_settle();
    for (unsigned i = 0; i < 100; i++)
        device_skip_time(day_ns / 10);
    ck_assert_uint_eq(driver_used_count(0), 115);
    device_skip_time(50 * day_ns);
    ck_assert_uint_eq(driver_used_count(0), 125);

    block_set_limit(guest.device, &(struct rate_limit_config){0});
    device_run();
    ck_assert_uint_eq(driver_used_count(0), 200);
}

START_TEST(a_request_larger_than_the_bucket_passes_and_is_paid_for)
{
    const uint64_t hour_ms = 3600000;
    void *data = guest_alloc(MIB, 1);

    disk_start(
        (struct block_config){.engine = BLOCK_ENGINE_SYNC, .limit.bytes = {MIB / 8, hour_ms}});
    disk_submit(IN, 0, data, MIB);
    disk_submit(IN, 0, data, MIB);
    device_run();
    device_skip_time(6 * hour_ms * NS_PER_MS);
    ck_assert_uint_eq(driver_used_count(0), 1);
    device_skip_time(2 * hour_ms * NS_PER_MS);
    ck_assert_uint_eq(driver_used_count(0), 2);
}

START_TEST(resets_and_pauses_under_load_on_a_thread)
{
    uint8_t *data = guest_alloc(32 * 4096, 4096);

    disk_attach((struct block_config){.engine = _i, .direct = true});
    guest_start_thread();
    for (unsigned round = 0; round < 100; round++) {
        driver_start(0, 64);
        ck_assert(is_filled(data, round ? 0x33 : 0, 32 * 4096));
        for (size_t i = 0; i < 32; i++)
            disk_submit(IN, 8 * i, data + 4096 * i, 4096);
        device_enter(VIRTIO_PAUSED);
        device_enter(VIRTIO_RUNNING);
        for (unsigned i = 0; i < 32; i++)
            driver_wait_used(0);
        ck_assert(is_pattern(data, 0, 32 * 4096));

        for (size_t i = 0; i < 32; i++)
            disk_submit(IN, 8 * i, data + 4096 * i, 4096);
        driver_wait_used(0);
        write_register(VIRTIO_MMIO_STATUS, 0);
        memset(data, 0x33, 32 * 4096);
    }
}

void unit_add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, NULL);
    add_for_both_engines(tests, data_crosses_both_ways);
    add_for_both_engines(tests, a_request_may_be_split_anywhere);
    add_for_both_engines(tests, a_bad_request_fails_alone_and_the_image_never_grows);
    tcase_add_loop_test(tests, data_of_the_wrong_direction_or_past_the_limit_fails, 0, 3);
    tcase_add_test(tests, a_request_with_no_status_stops_the_device);
    tcase_add_test(tests, the_serial_is_padded_and_bounded);
    add_for_both_engines(tests, zeroes_and_discard_clear_their_range_only);
    add_for_both_engines(tests, a_read_only_disk_is_opened_and_stays_so);
    tcase_add_loop_test(tests, the_last_sector_of_an_odd_size_is_padded, 0, 4);
    tcase_add_loop_test(tests, an_empty_disk_is_allowed, 0, 2);
    add_for_both_engines(tests, direct_io_takes_unaligned_requests);
    add_for_both_engines(tests, a_writable_disk_has_one_user);
    tcase_add_test(tests, what_is_no_disk_is_refused_with_a_cure);
    tcase_add_loop_test(tests, qcow2_is_refused_with_the_conversion, 0, 2);
    tcase_add_loop_test(tests, a_guest_cannot_make_its_disk_look_like_qcow2, 0, 2);
    add_for_both_engines(tests, a_swap_tells_the_guest_and_frees_the_old_disk);
    tcase_add_test(tests, a_swap_during_the_probe_is_announced_after_it);
    add_for_both_engines(tests, a_load_goes_on_with_waiting_requests);
    tcase_add_test(tests, a_turn_has_a_budget);
    tcase_add_loop_test(tests, limits_hold_requests_back, 0, 2);
    tcase_add_test(tests, a_request_larger_than_the_bucket_passes_and_is_paid_for);
    add_for_both_engines(tests, resets_and_pauses_under_load_on_a_thread);
    add_disk_host_tests(tests);
}
