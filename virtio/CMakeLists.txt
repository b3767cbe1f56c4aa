find_package(Threads REQUIRED)

add_library(virtio STATIC
    batch.c
    device.c
    iov.c
    loop.c
    mmio.c
    queue.c
)
target_link_libraries(virtio PUBLIC base Threads::Threads)
