add_library(base STATIC
    crc.c
    default_kernel.c
    directory.c
    error.c
    guest_memory.c
    io.c
    json_text.c
    log.c
    nearest.c
    snapshot_file.c
    state.c
    sync.c
    units.c
    unix_socket.c
)
