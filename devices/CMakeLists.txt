# Always the archive: the shared liburing 2.3 lacks the functions that restrict a ring.
find_library(URING_ARCHIVE liburing.a REQUIRED)

add_library(devices STATIC
    backlog.c
    block/block.c
    block/bounce.c
    block/disk.c
    block/engine.c
    block/pace.c
    block/request.c
    console.c
    limiter.c
    net/filter.c
    net/net.c
    net/receive.c
    net/transmit.c
    vsock/from_guest.c
    vsock/host_side.c
    vsock/connection_table.c
    vsock/to_guest.c
    vsock/vsock.c
)
target_link_libraries(devices PUBLIC virtio ${URING_ARCHIVE})

# The same sources with base/observe.h switched on. Linked directly into a program, these objects
# take the place of the two archives, whatever else brings those in.
get_target_property(virtio_sources virtio SOURCES)
list(TRANSFORM virtio_sources PREPEND ${PROJECT_SOURCE_DIR}/virtio/)
get_target_property(device_sources devices SOURCES)
add_library(devices_observed OBJECT EXCLUDE_FROM_ALL ${virtio_sources} ${device_sources})
target_compile_definitions(devices_observed PUBLIC THIMBLE_OBSERVED)
target_link_libraries(devices_observed PUBLIC devices)
