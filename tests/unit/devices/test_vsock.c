#include "base/unix_socket.h"
#include "tests/unit/devices/vsock_driver.h"

#include <sys/resource.h>
#include <sys/socket.h>

START_TEST(bytes_cross_both_ways_through_partial_writes_and_pauses)
{
    struct stream stream = open_stream(52);

    ck_assert_uint_eq(read_register(VIRTIO_MMIO_CONFIG), cid);
    while (stream.host_received < 4 * MIB) {
        host_send(&stream, PACKET_BYTES - 1);
        use_up_credit(&stream);
        host_send(&stream, 1000);
        device_enter(VIRTIO_PAUSED);
        read_pattern(stream.fd, &stream.host_received);
        device_run();
        device_enter(VIRTIO_RUNNING);
        send_op(&stream, CREDIT_UPDATE, 0);
        receive_all(&stream);
    }
    for (unsigned i = 0; i < 3; i++, device_run())
        read_pattern(stream.fd, &stream.host_received);
    ck_assert_uint_eq(stream.host_received, stream.guest_sent);
    ck_assert_uint_eq(stream.guest_received, stream.host_sent);
    ck_assert(driver_used_count(EVENT) == 0 && COUNTER(errors) == 0);
    device_run();
    ck_assert(device_is_idle());
}

START_TEST(the_greeting_may_come_in_pieces_and_with_data)
{
    int fd = call("conn");

    ck_assert(!receive());
    write_text(fd, "ect 4000000000\r\n");
    answer(fd, 4000000000);

    char greeting[200] = "CONNECT 7\n";
    pattern_fill(greeting + 10, 0, 190);
    fd = call("");
    ck_assert_int_eq(write(fd, greeting, 200), 200);
    struct stream stream = answer(fd, 7);
    receive_all(&stream);
    ck_assert_uint_eq(stream.guest_received, 190);
}

static const char *const bad_greetings[] = {
    "\n",
    "CONNECT\n",
    "CONNECT \n",
    "CONNECT -1\n",
    "CONNECT 4294967296\n",
    "CONNECT 1x\n",
    "CONNECT 18446744073709551617\n",
    "GET / HTTP/1.1\r\n",
    "CONNECT 1111111111111111111111111111",
};

START_TEST(a_bad_greeting_is_closed)
{
    ck_assert(has_ended(call(bad_greetings[_i])));
    ck_assert(!receive() && device_is_idle());
}

START_TEST(a_port_without_a_listener_is_closed_or_reset)
{
    int fd = call("CONNECT 9\n");
    struct stream stream = {.guest_port = 9};

    expect(&stream, REQUEST);
    stream.host_port = packet.header.src_port;
    send_op(&stream, RST, 0);
    ck_assert(has_ended(fd) && !receive());
    send_op(&stream, REQUEST, 0);
    expect(&stream, RST);
}

START_TEST(a_handshake_has_a_time_limit)
{
    int silent = call(""), unanswered = call("CONNECT 9\n");
    struct stream stream = {.guest_port = 9};

    expect(&stream, REQUEST);
    struct stream good = open_stream(1);
    device_skip_time(VSOCK_HANDSHAKE_NS / 10);
    ck_assert(!has_ended(silent) && !has_ended(unanswered));
    device_skip_time(VSOCK_HANDSHAKE_NS);
    ck_assert(has_ended(silent) && !has_ended(unanswered));
    device_skip_time(VSOCK_ANSWER_NS);
    ck_assert(has_ended(unanswered) && !has_ended(good.fd));
    expect(&stream, RST);
}

START_TEST(the_guest_connects_to_the_socket_of_its_port_even_if_that_is_busy)
{
    struct error err;
    int listener = unix_listen("v_52", &err);
    struct stream first = {-1, 1000, 52, GUEST_WINDOW}, second = {-1, 1001, 52, GUEST_WINDOW};

    ck_assert_int_eq(listen(listener, 0), 0);
    send_op(&first, REQUEST, 0);
    expect(&first, RESPONSE);
    send_op(&second, REQUEST, 0);
    ck_assert(!receive());
    first.fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK);
    device_skip_time(NS_PER_S / 10);
    expect(&second, RESPONSE);

    second.fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK);
    send_data(&second, 10);
    host_send(&second, 20);
    receive_all(&second);
    read_pattern(second.fd, &second.host_received);
    ck_assert(second.host_received == 10 && second.guest_received == 20 && !has_ended(first.fd));
}

START_TEST(a_reply_arrives_whole_after_the_hosts_half_close)
{
    struct stream stream = open_stream(52);

    host_send(&stream, 100);
    shutdown(stream.fd, SHUT_WR);
    expect(&stream, RW);
    expect_shutdown(&stream, VIRTIO_VSOCK_SHUTDOWN_SEND);
    use_up_credit(&stream);
    send_op(&stream, SHUTDOWN, VIRTIO_VSOCK_SHUTDOWN_SEND | VIRTIO_VSOCK_SHUTDOWN_RCV);
    expect(&stream, RST);
    device_skip_time(100 * VSOCK_HANDSHAKE_NS);
    for (; stream.host_received < stream.guest_sent; device_run())
        read_pattern(stream.fd, &stream.host_received);
    ck_assert(has_ended(stream.fd) && device_is_idle());
}

START_TEST(a_reply_arrives_whole_after_the_guests_half_close)
{
    struct stream stream = open_stream(52);

    use_up_credit(&stream);
    send_op(&stream, SHUTDOWN, VIRTIO_VSOCK_SHUTDOWN_SEND);
    for (; stream.host_received < stream.guest_sent; device_run())
        read_pattern(stream.fd, &stream.host_received);
    ck_assert(has_ended(stream.fd));
    receive_all(&stream);

    host_send(&stream, 10000);
    close(stream.fd);
    while (receive() && packet.header.op == RW)
        take_packet(&stream);
    ck_assert_uint_eq(stream.guest_received, 10000);
    ck_assert(packet.header.op == SHUTDOWN && packet.header.flags == 3);
}

START_TEST(what_the_host_sent_outlasts_its_close)
{
    struct stream stream = open_stream(52);

    stream.window = 100;
    send_data(&stream, 10);
    host_send(&stream, 150);
    close(stream.fd);
    send_data(&stream, 10);
    expect(&stream, RW);
    take_packet(&stream);
    expect_shutdown(&stream, VIRTIO_VSOCK_SHUTDOWN_RCV);
    ck_assert(stream.guest_received == 100 && !receive());
    device_run();
    ck_assert(device_is_idle());

    send_op(&stream, CREDIT_UPDATE, 0);
    expect(&stream, RW);
    take_packet(&stream);
    expect_shutdown(&stream, 3);
    ck_assert_uint_eq(stream.guest_received, 150);
}

START_TEST(a_guest_that_stops_receiving_fails_the_hosts_writes)
{
    struct stream stream = open_stream(52);

    send_op(&stream, SHUTDOWN, VIRTIO_VSOCK_SHUTDOWN_RCV);
    ck_assert(write(stream.fd, "x", 1) < 0 && errno == EPIPE);
    send_data(&stream, 5);
    send_op(&stream, CREDIT_REQUEST, 0);
    expect(&stream, CREDIT_UPDATE);
    ck_assert_uint_eq(packet.header.fwd_cnt, 5);
    close(stream.fd);
    expect_shutdown(&stream, 3);
}

START_TEST(data_before_the_guests_answer_is_reset_and_passes_nothing)
{
    struct stream stream = {call("CONNECT 52\n"), 52, .window = GUEST_WINDOW};

    expect(&stream, REQUEST);
    stream.host_port = packet.header.src_port;
    send_data(&stream, 10);
    expect(&stream, RST);
    ck_assert(has_ended(stream.fd));
}

START_TEST(a_packet_that_breaks_the_rules_is_reset_and_passes_nothing)
{
    struct stream stream = open_stream(52), other = open_stream(53);
    struct virtio_vsock_hdr header = header_of(&stream, RW, 10);

    header.src_cid += _i == 0 ? BIT(32) : 0;
    header.dst_cid += _i == 1;
    header.type += _i == 2;
    header.len += _i == 3;
    header.op = _i == 4 ? 99 : _i == 5 ? REQUEST : _i == 6 ? RESPONSE : RW;
    if (_i == 7)
        use_up_credit(&stream);
    if (_i == 8)
        send_op(&stream, SHUTDOWN, VIRTIO_VSOCK_SHUTDOWN_SEND);
    send_raw(header, 10);
    expect(&stream, RST);
    ck_assert_uint_eq(COUNTER(errors), 1);
    for (unsigned i = 0; i < 3; i++, device_run())
        read_pattern(stream.fd, &stream.host_received);
    ck_assert_uint_eq(stream.host_received, stream.guest_sent);
    ck_assert(has_ended(stream.fd) == (_i > 2) && !has_ended(other.fd));
}

/* Linux sends no more ahead than its own buffer holds, whatever credit it is given. */
START_TEST(a_guest_with_a_small_buffer_gets_credit_in_time)
{
    struct stream stream = open_stream(52);

    stream.window = 128;
    send_data(&stream, stream.window);
    expect(&stream, CREDIT_UPDATE);
    ck_assert(packet.header.fwd_cnt == stream.window && !receive());
}

START_TEST(only_the_length_in_the_header_is_passed_on)
{
    struct stream stream = open_stream(52);
    uint8_t bytes[100];

    send_raw(header_of(&stream, RW, 10), sizeof(bytes));
    ck_assert_int_eq(read(stream.fd, bytes, sizeof(bytes)), 10);
}

START_TEST(a_slow_connection_stalls_no_other)
{
    struct stream slow = open_stream(1), quick = open_stream(2);

    slow.window = 0;
    use_up_credit(&slow);
    host_send(&slow, 100);
    send_data(&quick, 100);
    host_send(&quick, 200);
    receive_all(&quick);
    read_pattern(quick.fd, &quick.host_received);
    ck_assert(quick.host_received == 100 && quick.guest_received == 200 && device_is_idle());
}

START_TEST(with_no_buffers_the_device_is_idle_and_its_replies_are_capped)
{
    struct stream stranger = {.guest_port = 1};

    driver_start(0, 64);
    call("CONNECT 1\n");
    for (unsigned i = 0; i < 3 * VSOCK_CONNECTIONS_MAX; i++)
        send_op(&stranger, RW, 0);
    ck_assert_uint_eq(COUNTER(dropped), VSOCK_CONNECTIONS_MAX);
    device_skip_time(VSOCK_ANSWER_NS);
    ck_assert(device_is_idle());
    driver_offer_room(RX, 1, HEADER);
    device_run();
    ck_assert(needs_reset());
}

START_TEST(a_full_table_of_connections_works_and_refuses_the_next)
{
    static struct stream streams[VSOCK_CONNECTIONS_MAX];
    struct rlimit limit;

    ck_assert_int_eq(getrlimit(RLIMIT_NOFILE, &limit), 0);
    limit.rlim_cur = limit.rlim_max;
    ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &limit), 0);
    for (unsigned i = 0; i < VSOCK_CONNECTIONS_MAX; i++)
        streams[i] = open_stream(i);
    ck_assert(has_ended(call("CONNECT 1\n")));

    for (unsigned i = 0; i < VSOCK_CONNECTIONS_MAX; i++)
        host_send(&streams[i], 5000 + i);
    while (receive())
        take_packet(&streams[packet.header.dst_port]);
    for (unsigned i = 0; i < VSOCK_CONNECTIONS_MAX; i++) {
        send_data(&streams[i], 1 + i);
        read_pattern(streams[i].fd, &streams[i].host_received);
        ck_assert(streams[i].guest_received == 5000 + i && streams[i].host_received == 1 + i);
    }
    send_op(&streams[500], RST, 0);
    open_stream(2000);
}

START_TEST(without_descriptors_a_caller_waits_for_the_next_close)
{
    struct stream first = open_stream(1);
    int fd = call("CONNECT 2\n");
    struct rlimit limit, none;

    ck_assert_int_eq(getrlimit(RLIMIT_NOFILE, &limit), 0);
    none = (struct rlimit){1, limit.rlim_max};
    ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &none), 0);
    device_run();
    ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &limit), 0);
    ck_assert(!receive() && device_is_idle());
    send_op(&first, RST, 0);
    answer(fd, 2);
}

START_TEST(a_reset_closes_the_connections)
{
    struct stream stream = open_stream(52);

    probe();
    ck_assert(has_ended(stream.fd) && !receive());
    open_stream(52);
}

static void see_event(void)
{
    struct used used = driver_wait_used(EVENT);

    ck_assert(used.length == 4 && is_filled(used.data, 0, 4));
    driver_offer_one(EVENT, used.data, 4, true);
}

/* The guest is saved and loaded `_i` times before it runs again. */
START_TEST(a_load_holds_everything_until_the_guest_has_seen_the_reset)
{
    struct stream old = open_stream(52);
    struct virtio_vsock_hdr in_flight = header_of(&old, CREDIT_UPDATE, 0);

    for (int load = 0; load < _i; load++) {
        device_save();
        cid++;
        attach();
        ck_assert_pstr_eq(device_load(), NULL);
        device_enter(VIRTIO_RUNNING);
    }
    ck_assert_uint_eq(read_register(VIRTIO_MMIO_CONFIG), cid);
    int fd = call("CONNECT 52\n");
    send_raw(in_flight, 0);
    for (int load = 0; load < _i; load++) {
        device_skip_time(2 * VSOCK_ANSWER_NS);
        ck_assert(!receive() && !has_ended(fd) && device_is_idle());
        see_event();
    }
    expect(&old, RST);
    struct stream fresh = answer(fd, 52);
    ck_assert_uint_ne(fresh.host_port, old.host_port);
    host_send(&fresh, 10000);
    device_run_checking_dirty_pages();
}

START_TEST(sockets_are_checked_before_the_guest_starts)
{
    struct vsock_config config = {"v", 3};
    struct error err;

    ck_assert_ptr_null(vsock_create(&config, &guest.host, &err));
    assert_contains(err.message, "in use");
    /* Its socket is left behind, and is dead. */
    attach();
    probe();
    open_stream(1);

    memset(config.path, 'p', 108);
    ck_assert_ptr_null(vsock_create(&config, &guest.host, &err));
    assert_contains(err.message, "the limit is 107");
    ck_assert_ptr_null(vsock_create(&(struct vsock_config){"w", 2}, &guest.host, &err));
    assert_contains(err.message, "reserved");
}

void unit_add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, NULL);
    tcase_add_test(tests, bytes_cross_both_ways_through_partial_writes_and_pauses);
    tcase_add_test(tests, the_greeting_may_come_in_pieces_and_with_data);
    tcase_add_loop_test(tests, a_bad_greeting_is_closed, 0, ARRAY_SIZE(bad_greetings));
    tcase_add_test(tests, a_port_without_a_listener_is_closed_or_reset);
    tcase_add_test(tests, a_handshake_has_a_time_limit);
    tcase_add_test(tests, the_guest_connects_to_the_socket_of_its_port_even_if_that_is_busy);
    tcase_add_test(tests, a_reply_arrives_whole_after_the_hosts_half_close);
    tcase_add_test(tests, a_reply_arrives_whole_after_the_guests_half_close);
    tcase_add_test(tests, what_the_host_sent_outlasts_its_close);
    tcase_add_test(tests, a_guest_that_stops_receiving_fails_the_hosts_writes);
    tcase_add_test(tests, data_before_the_guests_answer_is_reset_and_passes_nothing);
    tcase_add_loop_test(tests, a_packet_that_breaks_the_rules_is_reset_and_passes_nothing, 0, 9);
    tcase_add_test(tests, a_guest_with_a_small_buffer_gets_credit_in_time);
    tcase_add_test(tests, only_the_length_in_the_header_is_passed_on);
    tcase_add_test(tests, a_slow_connection_stalls_no_other);
    tcase_add_test(tests, with_no_buffers_the_device_is_idle_and_its_replies_are_capped);
    tcase_add_test(tests, a_full_table_of_connections_works_and_refuses_the_next);
    tcase_add_test(tests, without_descriptors_a_caller_waits_for_the_next_close);
    tcase_add_test(tests, a_reset_closes_the_connections);
    tcase_add_loop_test(tests, a_load_holds_everything_until_the_guest_has_seen_the_reset, 1, 4);
    tcase_add_test(tests, sockets_are_checked_before_the_guest_starts);
}
