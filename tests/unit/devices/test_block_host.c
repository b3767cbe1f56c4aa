/*
 * The disk on a host that is slow or fails. The linker leads plain calls through the wrappers here.
 * A ring gets a pipe or /dev/full as its file, so that the kernel itself stalls or fails.
 */
#include "tests/unit/devices/disk_driver.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/resource.h>

static struct {
    int allocate_error, setup_error, restrict_error;
    size_t most_bytes;
    unsigned syncs, used_during_sync, submissions;
    bool sync_waits_for_gate;
    int gate[2];
    _Atomic unsigned naps;
} host;

WRAP(int, fdatasync, int fd)
{
    host.syncs++;
    host.used_during_sync = driver_used_count(0);
    return __real_fdatasync(fd);
}

WRAP(int, fallocate, int fd, int mode, off_t offset, off_t length)
{
    errno = host.allocate_error;
    return errno ? -1 : __real_fallocate(fd, mode, offset, length);
}

WRAP(ssize_t, pwritev, int fd, const struct iovec *parts, int count, off_t offset)
{
    if (host.most_bytes == 0)
        return __real_pwritev(fd, parts, count, offset);
    return pwrite(fd, parts->iov_base, min_u64(parts->iov_len, host.most_bytes), offset);
}

WRAP(int, io_uring_queue_init, unsigned entries, struct io_uring *ring, unsigned flags)
{
    return host.setup_error ? -host.setup_error : __real_io_uring_queue_init(entries, ring, flags);
}

WRAP(int, io_uring_register_restrictions, struct io_uring *ring, struct io_uring_restriction *rules,
     unsigned count)
{
    return host.restrict_error ? -host.restrict_error
                               : __real_io_uring_register_restrictions(ring, rules, count);
}

/* No file syncs as slowly as a test likes, so a read from the gate can stand in for the sync. */
WRAP(int, io_uring_submit_and_wait, struct io_uring *ring, unsigned wait_count)
{
    static char byte;
    static const struct iovec room = {&byte, 1};

    host.submissions++;
    for (unsigned i = ring->sq.sqe_head; i != ring->sq.sqe_tail; i++) {
        struct io_uring_sqe *entry = &ring->sq.sqes[i % ENGINE_DEPTH];

        if (entry->opcode != IORING_OP_FSYNC)
            continue;
        ck_assert_int_eq(entry->fd, DISK_DATA);
        host.syncs++;
        if (host.sync_waits_for_gate)
            *entry = (struct io_uring_sqe){IORING_OP_READV, entry->flags,
                                           .fd = DISK_DATA, .addr = (uintptr_t)&room,
                                           .len = 1,        .user_data = entry->user_data};
    }
    return __real_io_uring_submit_and_wait(ring, wait_count);
}

WRAP(int, io_uring_enter2, unsigned fd, unsigned count, unsigned wanted, unsigned flags,
     sigset_t *argument, size_t size_bytes)
{
    host.naps++;
    return __real_io_uring_enter2(fd, count, wanted, flags, argument, size_bytes);
}

static struct engine *engine(void)
{
    return &block_of(guest.device)->engine;
}

static void replace_file(int fd)
{
    struct disk disk = engine()->disk;

    disk.fds[DISK_DATA] = fd;
    disk.fds[DISK_LOCK] = -1;
    ck_assert_int_eq(engine_swap(engine(), &disk), 0);
}

static void start_ring_on_gate(void)
{
    disk_start((struct block_config){.engine = BLOCK_ENGINE_URING});
    ck_assert_int_eq(pipe(host.gate), 0);
    replace_file(host.gate[0]);
}

static void open_gate(uint64_t position, size_t length)
{
    ck_assert_int_eq(write(host.gate[1], guest_pattern(position, length), length), length);
}

static int write_sector(void)
{
    return disk_request(VIRTIO_BLK_T_OUT, 0, guest_alloc(SECTOR, 1), SECTOR);
}

START_TEST(a_flush_waits_for_the_sync_call)
{
    disk_start((struct block_config){.engine = BLOCK_ENGINE_SYNC});
    ck_assert_int_eq(disk_request(VIRTIO_BLK_T_FLUSH, 0, NULL, 0), VIRTIO_BLK_S_OK);
    ck_assert(host.syncs == 1 && host.used_during_sync == 0);
}

START_TEST(a_flush_waits_for_the_ring)
{
    start_ring_on_gate();
    host.sync_waits_for_gate = true;
    const uint8_t *status = disk_submit(VIRTIO_BLK_T_FLUSH, 0, NULL, 0);
    device_run();
    ck_assert(host.syncs == 1 && driver_used_count(0) == 0 && *status == 0xff);
    open_gate(0, 1);
    driver_wait_used(0);
    ck_assert_int_eq(*status, VIRTIO_BLK_S_OK);
}

/* /dev/full has no room, and cannot be synced. */
static int break_disk(void)
{
    int good = engine()->disk.fds[DISK_DATA];

    replace_file(open("/dev/full", O_RDWR));
    return good;
}

static int flush_request(void)
{
    return disk_request(VIRTIO_BLK_T_FLUSH, 0, NULL, 0);
}

static int monitors_flush(void)
{
    device_enter(VIRTIO_FLUSHED);
    int error = virtio_device_flush_error(guest.device);
    device_enter(VIRTIO_RUNNING);
    return error;
}

START_TEST(a_failed_write_fails_its_request_alone_and_is_told_once)
{
    disk_start((struct block_config){.engine = _i});
    int good = break_disk();
    for (unsigned i = 0; i < 2; i++) {
        ck_assert_int_eq(write_sector(), VIRTIO_BLK_S_IOERR);
        ck_assert_int_eq(block_take_write_error(guest.device), i == 0 ? ENOSPC : 0);
    }

    replace_file(good);
    ck_assert_int_eq(write_sector(), VIRTIO_BLK_S_OK);
    ck_assert_int_eq(flush_request(), VIRTIO_BLK_S_OK);
    ck_assert_int_eq(monitors_flush(), 0);
    ck_assert(host.syncs == 2 && COUNTER(errors) == 2);
}

static void assert_flushes_fail_until_a_swap(void)
{
    struct error err;

    ck_assert_int_eq(block_take_write_error(guest.device), EINVAL);
    ck_assert_int_eq(flush_request(), VIRTIO_BLK_S_IOERR);
    ck_assert_int_eq(monitors_flush(), EINVAL);

    ck_assert_int_eq(block_swap(guest.device, &(struct block_config){"disk"}, &err), 0);
    device_settle();
    ck_assert_int_eq(flush_request(), VIRTIO_BLK_S_OK);
    ck_assert_int_eq(block_take_write_error(guest.device), 0);
    break_disk();
    ck_assert_int_eq(write_sector(), VIRTIO_BLK_S_IOERR);
    ck_assert_int_eq(block_take_write_error(guest.device), ENOSPC);
}

START_TEST(no_flush_succeeds_after_the_guests_has_failed)
{
    disk_start((struct block_config){.engine = _i});
    int good = break_disk();
    ck_assert_int_eq(flush_request(), VIRTIO_BLK_S_IOERR);
    replace_file(good);
    assert_flushes_fail_until_a_swap();
}

START_TEST(no_flush_succeeds_after_the_monitors_has_failed)
{
    disk_start((struct block_config){.engine = _i});
    ck_assert_int_eq(write_sector(), VIRTIO_BLK_S_OK);
    int good = break_disk();
    ck_assert_int_eq(monitors_flush(), EINVAL);
    replace_file(good);
    assert_flushes_fail_until_a_swap();
}

/* The host takes the first half of the write, and then no more. */
START_TEST(a_write_that_ends_short_fails)
{
    disk_start((struct block_config){.engine = _i});
    signal(SIGXFSZ, SIG_IGN);
    ck_assert_int_eq(setrlimit(RLIMIT_FSIZE, &(struct rlimit){MIB, MIB}), 0);
    ck_assert_int_eq(disk_request(VIRTIO_BLK_T_OUT, MIB / SECTOR - 8, guest_alloc(8192, 1), 8192),
                     VIRTIO_BLK_S_IOERR);
    ck_assert_int_eq(block_take_write_error(guest.device), EFBIG);
}

START_TEST(a_guests_mistake_is_no_write_error)
{
    disk_start((struct block_config){.engine = _i});
    ck_assert_int_eq(
        disk_request(VIRTIO_BLK_T_OUT, DISK_BYTES / SECTOR, guest_alloc(SECTOR, 1), SECTOR),
        VIRTIO_BLK_S_IOERR);
    ck_assert_int_eq(disk_range(VIRTIO_BLK_T_DISCARD, DISK_BYTES, 1, 0), VIRTIO_BLK_S_IOERR);
    ck_assert_int_eq(block_take_write_error(guest.device), 0);
}

START_TEST(a_driver_without_flush_has_each_write_synced)
{
    disk_attach((struct block_config){.engine = _i});
    driver_start(BIT(VIRTIO_BLK_F_FLUSH), 8);
    ck_assert_int_eq(write_sector(), VIRTIO_BLK_S_OK);
    ck_assert_uint_eq(host.syncs, 1);

    disk_start((struct block_config){.engine = _i, .ignore_flush = true});
    ck_assert(!(offered_features() & BIT(VIRTIO_BLK_F_FLUSH)));
    ck_assert_int_eq(write_sector(), VIRTIO_BLK_S_OK);
    ck_assert_uint_eq(host.syncs, 1);
    device_enter(VIRTIO_FLUSHED);
    ck_assert_uint_eq(host.syncs, 2);
}

START_TEST(a_swap_syncs_the_old_disk)
{
    struct error err;

    disk_start((struct block_config){.engine = _i});
    ck_assert_int_eq(write_sector(), VIRTIO_BLK_S_OK);
    ck_assert_int_eq(block_swap(guest.device, &(struct block_config){"disk"}, &err), 0);
    device_settle();
    ck_assert_uint_eq(host.syncs, 1);
}

START_TEST(short_writes_are_resumed)
{
    disk_start((struct block_config){.engine = BLOCK_ENGINE_SYNC});
    host.most_bytes = 100;
    ck_assert_int_eq(disk_request(VIRTIO_BLK_T_OUT, 1, guest_pattern(5, 4096), 4096), 0);
    ck_assert(is_pattern(image_bytes("disk", DISK_BYTES) + SECTOR, 5, 4096));
}

START_TEST(short_reads_on_the_ring_are_resumed)
{
    uint8_t *data = guest_alloc(SECTOR, 1);

    start_ring_on_gate();
    const uint8_t *status = disk_submit(VIRTIO_BLK_T_IN, 0, data, SECTOR);
    open_gate(0, 100);
    for (int waiting = 1; waiting > 0; ioctl(host.gate[0], FIONREAD, &waiting))
        device_run();
    ck_assert_uint_eq(driver_used_count(0), 0);
    open_gate(100, SECTOR - 100);
    ck_assert_uint_eq(driver_wait_used(0).length, SECTOR + 1);
    ck_assert(*status == VIRTIO_BLK_S_OK && is_pattern(data, 0, SECTOR));
}

START_TEST(an_image_cut_short_fails_the_read)
{
    disk_start((struct block_config){.engine = _i});
    ck_assert_int_eq(truncate("disk", 100), 0);
    ck_assert_int_eq(disk_request(VIRTIO_BLK_T_IN, 0, guest_alloc(SECTOR, 1), SECTOR),
                     VIRTIO_BLK_S_IOERR);
}

START_TEST(zeros_are_written_where_the_host_has_no_other_way)
{
    disk_start((struct block_config){.engine = BLOCK_ENGINE_SYNC});
    host.allocate_error = EOPNOTSUPP;
    ck_assert_int_eq(disk_range(VIRTIO_BLK_T_DISCARD, 0, 1, 0), VIRTIO_BLK_S_OK);
    ck_assert_int_eq(disk_range(VIRTIO_BLK_T_WRITE_ZEROES, 1, MIB / SECTOR, 0), VIRTIO_BLK_S_OK);
    const uint8_t *image = image_bytes("disk", DISK_BYTES);
    ck_assert(is_pattern(image, 0, SECTOR) && is_filled(image + SECTOR, 0, MIB));
    ck_assert(is_pattern(image + SECTOR + MIB, SECTOR + MIB, MIB));
    ck_assert_int_eq(block_take_write_error(guest.device), 0);
}

START_TEST(a_failed_discard_or_write_of_zeros_is_told)
{
    disk_start((struct block_config){.engine = BLOCK_ENGINE_SYNC});
    host.allocate_error = EDQUOT;
    ck_assert_int_eq(disk_range(_i ? VIRTIO_BLK_T_DISCARD : VIRTIO_BLK_T_WRITE_ZEROES, 0, 1, 0),
                     VIRTIO_BLK_S_IOERR);
    ck_assert_int_eq(block_take_write_error(guest.device), EDQUOT);
}

START_TEST(a_full_ring_holds_requests_back)
{
    start_ring_on_gate();
    for (unsigned i = 0; i < VIRTQ_SIZE_MAX; i++)
        disk_submit(VIRTIO_BLK_T_IN, 0, guest_alloc(SECTOR, 1), SECTOR);
    device_run();
    ck_assert_uint_eq(engine()->in_flight, ENGINE_DEPTH);
    ck_assert_uint_eq(host.submissions, ENGINE_DEPTH / BLOCK_TURN_BUDGET);
    ck_assert(device_is_idle());
    for (unsigned i = 0; i < VIRTQ_SIZE_MAX; i++) {
        open_gate(0, SECTOR);
        ck_assert_uint_eq(driver_wait_used(0).length, SECTOR + 1);
    }
}

static void *open_gate_after_reset_begins(void *unused)
{
    while (guest.device->live_queues != 0)
        sched_yield();
    open_gate(0, SECTOR);
    return unused;
}

START_TEST(a_reset_waits_for_the_ring)
{
    uint8_t *data = guest_alloc(SECTOR, 1);
    pthread_t opener;

    start_ring_on_gate();
    disk_submit(VIRTIO_BLK_T_IN, 0, data, SECTOR);
    device_run();
    ck_assert_int_eq(pthread_create(&opener, NULL, open_gate_after_reset_begins, NULL), 0);
    write_register(VIRTIO_MMIO_STATUS, 0);
    ck_assert(engine()->in_flight == 0 && is_pattern(data, 0, SECTOR));
    pthread_join(opener, NULL);
}

START_TEST(a_nap_lasts_its_time_and_leaves_the_ring_alone)
{
    uint8_t *data = guest_alloc(SECTOR, 1);

    disk_start((struct block_config){.engine = BLOCK_ENGINE_URING});
    uint64_t start_ns = monotonic_ns();
    engine_nap(engine(), 20 * NS_PER_MS);
    if (engine()->ring.features & IORING_FEAT_EXT_ARG)
        ck_assert_uint_ge(monotonic_ns() - start_ns, 20 * NS_PER_MS);
    ck_assert_uint_eq(io_uring_cq_ready(&engine()->ring), 0);
    ck_assert_int_eq(disk_request(VIRTIO_BLK_T_IN, 0, data, SECTOR), VIRTIO_BLK_S_OK);
}

START_TEST(the_thread_takes_the_naps_that_its_pace_asks_for)
{
    disk_start((struct block_config){.engine = BLOCK_ENGINE_URING});
    block_of(guest.device)->pace = (struct pace){.napping = true, .plain_ns = NS_PER_S};
    for (unsigned i = 0; i < 2; i++)
        disk_submit(VIRTIO_BLK_T_GET_ID, 0, guest_alloc(SECTOR, 1), VIRTIO_BLK_ID_BYTES);
    guest_start_thread();
    while (host.naps == 0)
        sched_yield();
    for (unsigned i = 0; i < 2; i++)
        ck_assert_uint_eq(driver_wait_used(0).length, VIRTIO_BLK_ID_BYTES + 1);
    ck_assert_int_eq(disk_request(VIRTIO_BLK_T_IN, 0, guest_alloc(SECTOR, 1), SECTOR),
                     VIRTIO_BLK_S_OK);
}

static int ring_result(struct io_uring *ring, uint8_t opcode, uint8_t flags, int fd)
{
    struct io_uring_cqe *completion;

    *io_uring_get_sqe(ring) = (struct io_uring_sqe){.opcode = opcode, .flags = flags, .fd = fd};
    ck_assert_int_eq(__real_io_uring_submit_and_wait(ring, 1), 1);
    ck_assert_int_eq(io_uring_wait_cqe(ring, &completion), 0);
    int result = completion->res;
    io_uring_cqe_seen(ring, completion);
    return result;
}

START_TEST(the_ring_runs_only_its_opcodes_on_its_files)
{
    struct error err;

    guest_attach(block_create(&(struct block_config){"disk", .engine = BLOCK_ENGINE_URING}, _i,
                              &guest.host, &err),
                 &err);
    struct io_uring *ring = &engine()->ring;
    int plain_fd = engine()->disk.fds[DISK_DATA];
    ck_assert_int_eq(ring_result(ring, IORING_OP_FSYNC, IOSQE_FIXED_FILE, DISK_DATA), 0);
    ck_assert_int_eq(ring_result(ring, IORING_OP_FSYNC, 0, plain_fd), -EACCES);
    ck_assert_int_eq(ring_result(ring, IORING_OP_READV, 0, plain_fd), -EACCES);
    for (unsigned opcode = 0; opcode <= IORING_OP_SOCKET; opcode++) {
        if (opcode != IORING_OP_READV && opcode != IORING_OP_WRITEV && opcode != IORING_OP_FSYNC &&
            opcode != IORING_OP_FALLOCATE)
            ck_assert_int_eq(ring_result(ring, opcode, IOSQE_FIXED_FILE, DISK_DATA), -EACCES);
    }

    struct disk same = engine()->disk;
    ck_assert_int_eq(engine_swap(engine(), &same), _i ? 0 : EACCES);
    ck_assert_int_eq(io_uring_unregister_files(ring), -EACCES);
    ck_assert_int_eq(io_uring_register_buffers(ring, &(struct iovec){&err, 1}, 1), -EACCES);
}

START_TEST(a_ring_that_cannot_be_restricted_is_fatal)
{
    host.restrict_error = EINVAL;
    assert_contains(disk_refusal((struct block_config){0}), "cannot restrict");
}

START_TEST(a_host_without_io_uring_gets_the_other_engine)
{
    host.setup_error = _i ? ENOSYS : EPERM;
    assert_contains(disk_refusal((struct block_config){.engine = BLOCK_ENGINE_URING}), "refuses");
    disk_start((struct block_config){0});
    ck_assert_int_eq(virtio_device_role(guest.device), VIRTIO_ROLE_BLOCK_SYNC);
    ck_assert_int_eq(write_sector(), VIRTIO_BLK_S_OK);
}

void add_disk_host_tests(TCase *tests)
{
    tcase_add_test(tests, a_flush_waits_for_the_sync_call);
    tcase_add_test(tests, a_flush_waits_for_the_ring);
    add_for_both_engines(tests, a_failed_write_fails_its_request_alone_and_is_told_once);
    add_for_both_engines(tests, no_flush_succeeds_after_the_guests_has_failed);
    add_for_both_engines(tests, no_flush_succeeds_after_the_monitors_has_failed);
    add_for_both_engines(tests, a_write_that_ends_short_fails);
    add_for_both_engines(tests, a_guests_mistake_is_no_write_error);
    tcase_add_loop_test(tests, a_failed_discard_or_write_of_zeros_is_told, 0, 2);
    add_for_both_engines(tests, a_driver_without_flush_has_each_write_synced);
    add_for_both_engines(tests, a_swap_syncs_the_old_disk);
    tcase_add_test(tests, short_writes_are_resumed);
    tcase_add_test(tests, short_reads_on_the_ring_are_resumed);
    add_for_both_engines(tests, an_image_cut_short_fails_the_read);
    tcase_add_test(tests, zeros_are_written_where_the_host_has_no_other_way);
    tcase_add_test(tests, a_full_ring_holds_requests_back);
    tcase_add_test(tests, a_reset_waits_for_the_ring);
    tcase_add_test(tests, a_nap_lasts_its_time_and_leaves_the_ring_alone);
    tcase_add_test(tests, the_thread_takes_the_naps_that_its_pace_asks_for);
    tcase_add_loop_test(tests, the_ring_runs_only_its_opcodes_on_its_files, 0, 2);
    tcase_add_test(tests, a_ring_that_cannot_be_restricted_is_fatal);
    tcase_add_loop_test(tests, a_host_without_io_uring_gets_the_other_engine, 0, 2);
}
