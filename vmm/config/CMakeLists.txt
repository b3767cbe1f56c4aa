# The static archive, because the monitor is a static program.
find_library(JANSSON_ARCHIVE libjansson.a REQUIRED)

add_library(vmm_config STATIC
    arguments.c
    arena_json.c
    config.c
    field.c
    flag.c
    machine_config.c
    schema.c
    schema_devices.c
)
target_link_libraries(vmm_config PUBLIC base devices ${JANSSON_ARCHIVE})
