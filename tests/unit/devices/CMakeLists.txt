# The guest's side of every device; the fuzzers use it too.
add_library(device_driver STATIC driver.c frames.c)
target_link_libraries(device_driver PUBLIC devices)
if(THIMBLE_FUZZERS)
    target_compile_options(device_driver PRIVATE -fno-sanitize=fuzzer-no-link)
endif()
add_library(fake_tap STATIC fake_tap.c)
target_link_libraries(fake_tap PUBLIC device_driver -Wl,--wrap=ioctl)

thimble_unit_test(virtio SOURCES test_virtio.c LIBRARIES device_driver)
thimble_unit_test(console SOURCES test_console.c LIBRARIES device_driver)
thimble_unit_test(vsock SOURCES test_vsock.c vsock_driver.c LIBRARIES device_driver)

thimble_unit_test(pace SOURCES test_pace.c LIBRARIES devices)
thimble_unit_test(block SOURCES test_block.c test_block_host.c disk_driver.c LIBRARIES device_driver)
wrap_functions(test-block fdatasync fallocate pwritev
    io_uring_enter2 io_uring_queue_init io_uring_register_restrictions io_uring_submit_and_wait)

thimble_unit_test(net SOURCES test_net.c LIBRARIES fake_tap)
wrap_functions(test-net write writev)

thimble_unit_test(egress SOURCES test_egress.c LIBRARIES device_driver)
wrap_functions(test-egress getifaddrs freeifaddrs)

thimble_unit_test(races SOURCES test_races.c LIBRARIES fake_tap)

# The programs in which a device has its own thread.
add_custom_target(threaded-tests DEPENDS test-block test-net test-races)
set_tests_properties(unit-block unit-net unit-races PROPERTIES
    ENVIRONMENT "TSAN_OPTIONS=halt_on_error=1 report_thread_leaks=0 atexit_sleep_ms=0")
