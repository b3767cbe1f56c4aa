# Always the archive: the shared liburing 2.3 lacks the functions that restrict a ring.
find_library(URING_ARCHIVE liburing.a REQUIRED)

add_library(devices STATIC
    backlog.c
    block/block.c
    block/bounce.c
    block/disk.c
    block/engine.c
    block/request.c
    console.c
    limiter.c
    net/filter.c
    net/net.c
    net/receive.c
    net/rules.c
    net/transmit.c
    vsock/from_guest.c
    vsock/host.c
    vsock/table.c
    vsock/to_guest.c
    vsock/vsock.c
)
target_link_libraries(devices PUBLIC virtio ${URING_ARCHIVE})
