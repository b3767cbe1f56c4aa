add_library(base STATIC
    crc.c
    directory.c
    error.c
    guest_memory.c
    io.c
    log.c
    nearest.c
    snapshot_file.c
    state.c
    sync.c
    units.c
    unix_socket.c
)
