/* The net device, on sockets that stand in for a tap and for passt. */
#include "base/io.h"
#include "tests/unit/devices/checks.h"
#include "tests/unit/devices/fake_tap.h"
#include "tests/unit/devices/frames.h"

#include <fcntl.h>
#include <linux/if_tun.h>
#include <netinet/icmp6.h>

#define HEADER       sizeof(struct virtio_net_hdr_v1)
#define FRAME_MAX    65553
#define TO_PASST_MAX 32768
#define BUFFER_BYTES 1536

enum {
    RX,
    TX
};

static bool on_passt;
static _Atomic int next_write_error;
static bool tear_next_write;
static uint8_t *spoil_before_write; /* Guest memory that changes at the last moment. */
static struct {
    struct virtio_net_hdr_v1 header;
    uint8_t data[2 * FRAME_MAX];
} frame;

WRAP(ssize_t, writev, int fd, const struct iovec *parts, int count)
{
    if (spoil_before_write)
        memset(spoil_before_write, 0xee, HEADER + AFTER_IPV4 + 20);
    errno = next_write_error;
    next_write_error = 0;
    if (tear_next_write) {
        tear_next_write = false;
        return __real_writev(fd, &(struct iovec){parts->iov_base, 4}, 1);
    }
    return errno ? -1 : __real_writev(fd, parts, count);
}

WRAP(ssize_t, write, int fd, void *data, size_t length)
{
    return __wrap_writev(fd, &(struct iovec){data, length}, 1);
}

static void attach(bool passt, struct net_config config)
{
    on_passt = passt;
    memcpy(config.name, "passt", sizeof("passt"));
    memcpy(config.mac, (uint8_t[])GUEST_MAC, NET_MAC_BYTES);
    (passt ? fake_passt_attach : fake_tap_attach)(config);
}

static void start(bool passt, uint64_t declined_features)
{
    attach(passt, (struct net_config){0});
    driver_start(declined_features, 256);
}

static void guest_send(struct virtio_net_hdr_v1 header, size_t length)
{
    driver_offer_indirect(TX,
                          (struct buffer[]){{guest_copy(&header, HEADER), HEADER},
                                            {guest_pattern(length, length), length}},
                          2);
    device_run();
}

/* Returns the length of the next frame from the guest, or -1. */
static ssize_t host_read(void)
{
    uint32_t prefix;

    device_run();
    if (!on_passt) {
        ssize_t count = read(fake_tap.far_fd, &frame, sizeof(frame));

        return count < 0 ? -1 : count - (ssize_t)HEADER;
    }
    if (read(fake_tap.far_fd, &prefix, sizeof(prefix)) < 0)
        return -1;

    size_t length = be32toh(prefix);
    for (size_t done = 0; done < length; device_run())
        done += read(fake_tap.far_fd, frame.data + done, length - done);
    return (ssize_t)length;
}

static void assert_host_receives(size_t length)
{
    ck_assert_int_eq(host_read(), length);
    ck_assert(is_pattern(frame.data, length, length));
}

static void host_send(struct virtio_net_hdr_v1 header, size_t length)
{
    uint32_t prefix = htobe32(length);
    struct iovec parts[] = {{&header, HEADER}, {pattern_fill(frame.data, length, length), length}};

    if (on_passt)
        parts[0] = (struct iovec){&prefix, sizeof(prefix)};
    ck_assert_int_eq(writev(fake_tap.far_fd, parts, 2), parts[0].iov_len + length);
    device_run();
}

static void assert_guest_receives(size_t length)
{
    size_t done = 0;

    for (unsigned i = 0; i == 0 || i < frame.header.num_buffers; i++) {
        struct used used;

        ck_assert(driver_take_used(RX, &used));
        memcpy((uint8_t *)&frame + done, used.data, used.length);
        done += used.length;
    }
    ck_assert_uint_eq(done, HEADER + length);
    ck_assert(is_pattern(frame.data, length, length));
}

static const struct virtio_net_hdr_v1 plain;
static const struct virtio_net_hdr_v1 segmented = {.flags = VIRTIO_NET_HDR_F_NEEDS_CSUM,
                                                   .gso_type = VIRTIO_NET_HDR_GSO_TCPV4,
                                                   .gso_size = 1448,
                                                   .csum_start = 34,
                                                   .csum_offset = 16};

START_TEST(frames_of_every_size_cross_both_ways)
{
    const size_t lengths[] = {14,   60,    160,      161, 1514, BUFFER_BYTES - HEADER,
                              1525, 20000, FRAME_MAX};

    start(_i, 0);
    ck_assert_uint_eq(read_register(VIRTIO_MMIO_CONFIG), 2);
    driver_offer_room(RX, 256, BUFFER_BYTES);
    for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
        size_t outgoing = on_passt ? min_u64(lengths[i], TO_PASST_MAX) : lengths[i];

        guest_send(plain, outgoing);
        assert_host_receives(outgoing);
        host_send(plain, lengths[i]);
        assert_guest_receives(lengths[i]);
    }
    ck_assert(COUNTER(errors) == 0 && device_is_idle());
    ck_assert_uint_eq(COUNTER(bytes_in) - COUNTER(bytes_out),
                      on_passt ? FRAME_MAX - TO_PASST_MAX : 0);
}

static void *reflect_frames(void *unused)
{
    static uint8_t bytes[HEADER + FRAME_MAX];

    for (ssize_t count; (count = read(fake_tap.far_fd, bytes, sizeof(bytes))) > 0;)
        write_full(fake_tap.far_fd, bytes, count);
    return unused;
}

/* Three threads that sleep whenever they can, so that a lost wake-up is a hang. */
START_TEST(no_wake_up_is_lost_between_threads)
{
    const unsigned burst = 7;
    void *data = guest_alloc(HEADER + 4000, 8);
    pthread_t reflector;
    uint64_t sent_bytes = 0, received_bytes = 0;

    attach(_i, (struct net_config){0});
    ck_assert_int_eq(fcntl(fake_tap.far_fd, F_SETFL, 0), 0);
    ck_assert_int_eq(pthread_create(&reflector, NULL, reflect_frames, NULL), 0);
    guest_start_thread();
    driver_start(0, 8);
    driver_offer_room(RX, 8, BUFFER_BYTES);
    for (unsigned round = 0; round < 2000; round++) {
        for (unsigned i = 0; i <= round % burst; i++) {
            uint32_t length = HEADER + 60 + (round * 131 + i * 977) % 3900;

            driver_offer_one(TX, data, length, false);
            sent_bytes += length;
        }
        while (received_bytes < sent_bytes) {
            struct used used = driver_wait_used(RX);

            received_bytes += used.length;
            driver_offer_one(RX, used.data, BUFFER_BYTES, true);
        }
        for (unsigned i = 0; i <= round % burst; i++)
            driver_wait_used(TX);
    }
    ck_assert(received_bytes == sent_bytes && COUNTER(errors) == 0);
}

START_TEST(a_runt_or_an_oversized_frame_costs_one_packet)
{
    start(_i, 0);
    driver_offer_room(RX, 256, BUFFER_BYTES);
    driver_offer_one(TX, guest_alloc(5, 1), 5, false);
    guest_send(plain, 13);
    guest_send(plain, (on_passt ? TO_PASST_MAX : FRAME_MAX) + 1);
    guest_send(plain, 100);
    assert_host_receives(100);
    host_send(plain, 13);
    host_send(plain, FRAME_MAX + 100);
    host_send(plain, 200);
    assert_guest_receives(200);
    ck_assert(COUNTER(errors) == 5 && driver_used_count(TX) == 4 && driver_used_count(RX) == 0);
}

START_TEST(a_buffer_with_no_room_for_a_header_stops_the_device)
{
    start(_i, BIT(VIRTIO_NET_F_MRG_RXBUF));
    driver_offer_room(RX, 1, HEADER - 1);
    driver_offer_room(RX, 1, BUFFER_BYTES);
    host_send(plain, 100);
    device_run();
    ck_assert(needs_reset() && driver_used_count(RX) == 0);
    ck_assert_str_eq(virtio_device_take_fault(guest.device), "a receive buffer is too small");
}

START_TEST(a_tap_error_costs_one_packet)
{
    start(false, 0);
    next_write_error = EIO;
    guest_send(plain, 100);
    guest_send(plain, 101);
    assert_host_receives(101);
    ck_assert(COUNTER(errors) == 1 && driver_used_count(TX) == 2);
}

START_TEST(a_link_that_has_gone_leaves_the_device_idle)
{
    start(_i, 0);
    driver_offer_room(RX, 256, BUFFER_BYTES);
    close_fd(&fake_tap.far_fd);
    for (unsigned i = 0; i < 20; i++)
        guest_send(plain, i % 2 ? 100 : 60000);
    ck_assert(driver_used_count(TX) == 20 && COUNTER(errors) >= 20 && device_is_idle());
}

START_TEST(a_full_link_holds_frames_back_and_loses_none)
{
    start(_i, 0);
    for (size_t i = 0; i < 100; i++)
        guest_send(plain, i % 3 ? 30000 + i : 100 + i);
    ck_assert(driver_used_count(TX) < 100 && device_is_idle());
    for (size_t i = 0; i < 100; i++)
        assert_host_receives(i % 3 ? 30000 + i : 100 + i);
}

START_TEST(with_no_buffers_the_link_is_not_watched)
{
    start(_i, 0);
    driver_offer_room(RX, 1, BUFFER_BYTES);
    host_send(plain, 100);
    host_send(plain, 4000);
    ck_assert_int_eq(write(fake_tap.far_fd, "\0", 1), 1);
    ck_assert(device_is_idle());
    assert_guest_receives(100);

    /* A frame waits whole until there are buffers for all of it. */
    driver_offer_room(RX, 2, BUFFER_BYTES);
    device_run();
    ck_assert(driver_used_count(RX) == 0 && device_is_idle());
    driver_offer_room(RX, 1, BUFFER_BYTES);
    device_run();
    assert_guest_receives(4000);
}

/* Without merging, and with a ring that can never hold the frame. */
START_TEST(a_frame_too_large_for_the_buffers_is_dropped)
{
    attach(false, (struct net_config){0});
    driver_start(_i ? 0 : BIT(VIRTIO_NET_F_MRG_RXBUF), 2);
    driver_offer_room(RX, 2, BUFFER_BYTES);
    host_send(plain, (_i + 1) * BUFFER_BYTES - HEADER + 1);
    host_send(plain, (_i + 1) * BUFFER_BYTES - HEADER);
    assert_guest_receives((_i + 1) * BUFFER_BYTES - HEADER);
    ck_assert_uint_eq(COUNTER(errors), 1);
}

START_TEST(passt_may_split_its_stream_anywhere)
{
    uint8_t bytes[4 + 20] = {0, 0, 0, 20};

    start(true, 0);
    ck_assert(!(offered_features() & (BIT(VIRTIO_NET_F_CSUM) | BIT(VIRTIO_NET_F_GUEST_CSUM))));
    driver_offer_room(RX, 8, BUFFER_BYTES);
    pattern_fill(bytes + 4, 20, 20);
    for (size_t i = 0; i < 2 * sizeof(bytes); i++, device_run())
        ck_assert_int_eq(write(fake_tap.far_fd, &bytes[i % sizeof(bytes)], 1), 1);
    assert_guest_receives(20);
    assert_guest_receives(20);

    write_text(fake_tap.far_fd, "not a length");
    host_send(plain, 100);
    ck_assert(driver_used_count(RX) == 0 && COUNTER(errors) == 1 && device_is_idle());
}

START_TEST(offloads_follow_the_negotiated_features)
{
    start(false, 0);
    ck_assert_uint_eq(fake_tap.offloads, TUN_F_CSUM | TUN_F_TSO4 | TUN_F_TSO6);
    driver_offer_room(RX, 256, BUFFER_BYTES);
    guest_send(segmented, 9000);
    assert_host_receives(9000);
    ck_assert_mem_eq(&frame.header, &segmented, HEADER);
    host_send(segmented, 9000);
    assert_guest_receives(9000);
    ck_assert_mem_eq(&frame.header, &segmented, HEADER - 2);
    guest_send(segmented, 51);
    ck_assert_int_eq(host_read(), -1);

    driver_start(_i ? BIT(VIRTIO_NET_F_GUEST_TSO4) | BIT(VIRTIO_NET_F_HOST_TSO4)
                    : BIT(VIRTIO_NET_F_GUEST_CSUM) | BIT(VIRTIO_NET_F_CSUM),
                 256);
    ck_assert_uint_eq(fake_tap.offloads, _i ? TUN_F_CSUM | TUN_F_TSO6 : 0);
    driver_offer_room(RX, 256, BUFFER_BYTES);
    guest_send(segmented, 9000);
    ck_assert_int_eq(host_read(), -1);
    host_send(segmented, 9000);
    host_send((struct virtio_net_hdr_v1){VIRTIO_NET_HDR_F_DATA_VALID}, 100);
    assert_guest_receives(100);
    ck_assert_uint_eq(frame.header.flags, _i ? VIRTIO_NET_HDR_F_DATA_VALID : 0);
}

START_TEST(a_wrong_header_length_does_not_reach_the_tap)
{
    struct virtio_net_hdr_v1 header = segmented;

    start(false, 0);
    header.hdr_len = 9001;
    guest_send(header, 9000);
    assert_host_receives(9000);
    ck_assert_uint_le(frame.header.hdr_len, 9000);
}

START_TEST(a_tap_without_headers_works_without_offloads)
{
    fake_tap.without_header = true;
    start(false, 0);
    ck_assert(!(offered_features() & BIT(VIRTIO_NET_F_CSUM)));
    driver_offer_room(RX, 256, BUFFER_BYTES);
    guest_send(plain, 100);
    ck_assert_int_eq(read(fake_tap.far_fd, frame.data, sizeof(frame.data)), 100);
    ck_assert_int_eq(write(fake_tap.far_fd, frame.data, 100), 100);
    device_run();
    assert_guest_receives(100);
}

START_TEST(a_load_sets_the_offloads_again)
{
    start(false, BIT(VIRTIO_NET_F_GUEST_TSO6));
    driver_offer_room(RX, 256, BUFFER_BYTES);
    device_save();
    attach(true, (struct net_config){0});
    ck_assert_pstr_eq(device_load(),
                      "the guest uses a feature that the device's new back end lacks");

    attach(false, (struct net_config){0});
    ck_assert_pstr_eq(device_load(), NULL);
    ck_assert_uint_eq(fake_tap.offloads, TUN_F_CSUM | TUN_F_TSO4);
    host_send(segmented, 30000);
    device_run_checking_dirty_pages();
    assert_guest_receives(30000);
}

START_TEST(each_direction_has_its_own_limit)
{
    const uint64_t hour_ms = 3600000;

    attach(_i, (struct net_config){.rx_limit.bytes = {3000, hour_ms},
                                   .tx_limit.operations = {2, hour_ms}});
    driver_start(0, 256);
    driver_offer_room(RX, 256, BUFFER_BYTES);
    for (unsigned i = 0; i < 10; i++) {
        guest_send(plain, 1000);
        host_send(plain, 1000);
    }
    ck_assert(driver_used_count(RX) == 3 && driver_used_count(TX) == 2);
    device_skip_time(hour_ms * NS_PER_MS);
    ck_assert(driver_used_count(RX) == 6 && driver_used_count(TX) == 4);
    net_set_limits(guest.device, &(struct rate_limit_config){0}, &(struct rate_limit_config){0});
    device_run();
    ck_assert(driver_used_count(RX) == 10 && driver_used_count(TX) == 10 && device_is_idle());
}

static uint8_t *offer_frame(struct ethernet_frame built)
{
    uint8_t *copy = guest_copy(&built.copy, HEADER + built.length);

    driver_offer_one(TX, copy, HEADER + built.length, false);
    return copy;
}

START_TEST(the_frame_that_was_judged_is_the_one_sent)
{
    struct ethernet_frame good = ip_frame("192.0.2.1", IPPROTO_TCP, 443);
    const size_t padding_bytes = 4096;

    attach(_i, (struct net_config){.egress = egress_allowing("192.0.2.1:443")});
    driver_start(0, 256);
    offer_frame(ip_frame("192.0.2.1", IPPROTO_TCP, 22));

    /* Too large for the device to copy it whole. */
    good.copy.bytes[AT_IP + 2] = padding_bytes >> 8;
    spoil_before_write = guest_copy(&good.copy, HEADER + good.length);
    guest_alloc(padding_bytes, 1);
    driver_offer_one(TX, spoil_before_write, HEADER + good.length + padding_bytes, false);
    ck_assert_int_eq(host_read(), good.length + padding_bytes);
    ck_assert_mem_eq(&frame, &good.copy, HEADER + good.length);
    ck_assert_int_eq(host_read(), -1);
}

START_TEST(passt_never_sees_part_of_a_frame)
{
    static uint8_t stream[1 << 20];
    size_t frames = 0;

    start(true, 0);
    for (size_t i = 0; i < 100; i++)
        guest_send(plain, 9001);
    for (ssize_t count; (count = read(fake_tap.far_fd, stream, sizeof(stream))) > 0; device_run()) {
        ck_assert_uint_eq(count % (4 + 9001), 0);
        frames += count / (4 + 9001);
    }
    ck_assert_uint_eq(frames, 100);
}

START_TEST(nothing_follows_a_frame_that_passt_got_only_part_of)
{
    uint8_t stream[1000];

    start(true, 0);
    tear_next_write = true;
    guest_send(plain, 100);
    guest_send(plain, 100);
    ck_assert_int_eq(read(fake_tap.far_fd, stream, sizeof(stream)), 4);
    ck_assert(driver_used_count(TX) == 2 && COUNTER(errors) == 2 && device_is_idle());
}

START_TEST(a_filtered_passt_gets_no_fragment)
{
    attach(true, (struct net_config){.egress = egress_allowing("192.0.2.1:443")});
    driver_start(0, 256);
    offer_frame(fragment_frame("192.0.2.1", IPPROTO_TCP, 443, 0));
    offer_frame(fragment_frame("192.0.2.1", IPPROTO_TCP, 22, 24));
    ck_assert_int_eq(host_read(), -1);
    ck_assert_uint_eq(COUNTER(dropped), 2);
}

START_TEST(refusals_are_all_counted_and_reported_at_a_bounded_rate)
{
    struct egress_refusal refusal;
    unsigned reported = 0;

    attach(false, (struct net_config){.egress = egress_allowing("")});
    driver_start(0, 256);
    take_signal(guest.host.control_fd);
    uint64_t start_ns = monotonic_ns();
    for (unsigned i = 0; i < 200; i++) {
        offer_frame(ip_frame("2001:db8::1", IPPROTO_UDP, 53));
        device_run();
        reported += net_take_refusal(guest.device, &refusal);
    }
    ck_assert(COUNTER(dropped) == 200 && take_signal(guest.host.control_fd));
    ck_assert(reported >= 16 && reported <= 16 * (1 + (monotonic_ns() - start_ns) / NS_PER_S));
    ck_assert_str_eq(refusal.destination, "2001:db8::1");
    ck_assert(refusal.port == 53 && refusal.protocol == IPPROTO_UDP);

    device_skip_time(NS_PER_S);
    guest_send(plain, 100);
    ck_assert(net_take_refusal(guest.device, &refusal));
    ck_assert_str_eq(refusal.destination, "");
}

static bool is_reported(struct ethernet_frame built)
{
    struct egress_refusal refusal;
    uint64_t dropped = COUNTER(dropped);

    offer_frame(built);
    device_run();
    ck_assert_uint_eq(COUNTER(dropped), dropped + 1);
    return net_take_refusal(guest.device, &refusal);
}

static struct ethernet_frame behind_hop_options(const char *destination, uint8_t protocol)
{
    struct ethernet_frame built = ip_frame(destination, IPPROTO_HOPOPTS, 0);

    built.copy.bytes[AFTER_IPV6] = protocol;
    return built;
}

START_TEST(the_kernels_own_reports_are_dropped_quietly)
{
    struct ethernet_frame igmp = ip_frame("224.0.0.22", IPPROTO_IGMP, 0);

    attach(false, (struct net_config){.egress = egress_allowing("")});
    driver_start(0, 256);
    igmp.copy.bytes[AT_IP]++; /* The router alert option. */
    ck_assert(!is_reported(igmp));
    ck_assert(!is_reported(behind_hop_options("ff02::16", IPPROTO_ICMPV6)));
    ck_assert(!is_reported(discovery_frame(ND_ROUTER_SOLICIT, "fe80::9", "ff02::2", NULL)));
    ck_assert(
        !is_reported(discovery_frame(ND_NEIGHBOR_SOLICIT, "::", "ff02::1:ff00:9", "fd00::9")));

    ck_assert(is_reported(ip_frame("224.0.0.251", IPPROTO_UDP, 5353)));
    ck_assert(is_reported(ip_frame("ff02::1", IPPROTO_ICMPV6, 0)));
    ck_assert(is_reported(ip_frame("192.0.2.1", IPPROTO_IGMP, 0)));
    ck_assert(is_reported(behind_hop_options("ff02::16", IPPROTO_UDP)));
    ck_assert(is_reported(behind_hop_options("2001:db8::1", IPPROTO_ICMPV6)));
    ck_assert(is_reported(discovery_frame(ND_ROUTER_SOLICIT, GUEST_IPV6, "2001:db8::1", NULL)));
    ck_assert(is_reported(discovery_frame(ND_NEIGHBOR_ADVERT, GUEST_IPV6, "ff02::1", "fd00::9")));
}

START_TEST(a_bad_link_is_refused_with_a_cure)
{
    struct net_config configs[] = {{NET_TAP_NAME, "a-name-that-is-too-long"},
                                   {NET_TAP_FD, .fd = open("/dev/null", O_RDWR)},
                                   {NET_TAP_FD, .fd = -1},
                                   {NET_PASST, "missing"}};
    const char *messages[] = {"1 to 15 bytes", "is not a tap", "is not a tap", "cannot connect"};
    struct error err;

    attach(false, (struct net_config){0});
    ck_assert_ptr_null(net_create(&configs[_i], &guest.host, &err));
    assert_contains(err.message, messages[_i]);
}

void unit_add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, guest_init, NULL);
    tcase_add_loop_test(tests, frames_of_every_size_cross_both_ways, 0, 2);
    tcase_add_loop_test(tests, no_wake_up_is_lost_between_threads, 0, 2);
    tcase_add_loop_test(tests, a_runt_or_an_oversized_frame_costs_one_packet, 0, 2);
    tcase_add_loop_test(tests, a_buffer_with_no_room_for_a_header_stops_the_device, 0, 2);
    tcase_add_test(tests, a_tap_error_costs_one_packet);
    tcase_add_loop_test(tests, a_link_that_has_gone_leaves_the_device_idle, 0, 2);
    tcase_add_loop_test(tests, a_full_link_holds_frames_back_and_loses_none, 0, 2);
    tcase_add_loop_test(tests, with_no_buffers_the_link_is_not_watched, 0, 2);
    tcase_add_loop_test(tests, a_frame_too_large_for_the_buffers_is_dropped, 0, 2);
    tcase_add_test(tests, passt_never_sees_part_of_a_frame);
    tcase_add_test(tests, nothing_follows_a_frame_that_passt_got_only_part_of);
    tcase_add_test(tests, a_filtered_passt_gets_no_fragment);
    tcase_add_test(tests, passt_may_split_its_stream_anywhere);
    tcase_add_loop_test(tests, offloads_follow_the_negotiated_features, 0, 2);
    tcase_add_test(tests, a_wrong_header_length_does_not_reach_the_tap);
    tcase_add_test(tests, a_tap_without_headers_works_without_offloads);
    tcase_add_test(tests, a_load_sets_the_offloads_again);
    tcase_add_loop_test(tests, each_direction_has_its_own_limit, 0, 2);
    tcase_add_loop_test(tests, the_frame_that_was_judged_is_the_one_sent, 0, 2);
    tcase_add_test(tests, refusals_are_all_counted_and_reported_at_a_bounded_rate);
    tcase_add_test(tests, the_kernels_own_reports_are_dropped_quietly);
    tcase_add_loop_test(tests, a_bad_link_is_refused_with_a_cure, 0, 4);
}
