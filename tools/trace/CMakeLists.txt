add_library(trace_format STATIC format.c writer.c)
target_link_libraries(trace_format PUBLIC base)

# The device code, with all that it calls led through a tape. A program adds the recorder or the player.
add_library(tape OBJECT host_calls.c ring.c set_up.c device_settings.c tape.c)
target_link_libraries(tape PUBLIC devices_observed trace_format
    INTERFACE $<TARGET_OBJECTS:tape> $<TARGET_OBJECTS:devices_observed>)
wrap_functions(tape
    accept4 clock_gettime close connect epoll_ctl epoll_pwait fallocate fcntl fdatasync getifaddrs ioctl
    open preadv pwritev readv setsockopt shutdown socket unlink write writev
    io_uring_queue_exit io_uring_register io_uring_submit_and_wait
    disk_close disk_open engine_init event_signal filter_init futex_wait log_line unix_connect unix_listen
    virtio_device_create virtio_device_destroy virtq_pop virtq_unpop)

add_library(recorder OBJECT trace_file.c recorder.c)
target_link_libraries(recorder PUBLIC tape)
wrap_functions(recorder
    block_create block_set_limit block_swap console_create console_resize net_create net_set_limits
    virtio_device_request virtio_device_run virtio_device_state virtio_device_take_fault
    virtio_mmio_read virtio_mmio_write vsock_create)

# Made of whatever thimble-vmm is made of.
foreach(property SOURCES LINK_LIBRARIES LINK_OPTIONS)
    get_target_property(vmm_${property} thimble-vmm ${property})
endforeach()
list(TRANSFORM vmm_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/vmm/)
add_executable(thimble-vmm-trace traced_monitor.c ${vmm_SOURCES})
target_link_libraries(thimble-vmm-trace PRIVATE recorder ${vmm_LINK_LIBRARIES})
target_link_options(thimble-vmm-trace PRIVATE ${vmm_LINK_OPTIONS})
wrap_functions(thimble-vmm-trace _exit config_from_arguments jail_keep_only_fds threads_start vcpu_run)
if(NOT THIMBLE_SANITIZE)
    install(TARGETS thimble-vmm-trace DESTINATION bin)
endif()
