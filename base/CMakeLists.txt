add_library(base STATIC
    default_kernel.c
    directory.c
    egress_rule.c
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

# By name, so that a static program gets the archive.
pkg_check_modules(ZLIB REQUIRED zlib)
target_link_libraries(base PUBLIC ${ZLIB_LDFLAGS})
