add_library(runtime STATIC
    container.c
    container_create.c
    container_exec.c
    container_verbs.c
    grants.c
    hooks.c
    host_cgroup.c
    oci_config.c
    oci_mounts.c
    oci_translate.c
    pod_guest.c
    pod_network.c
    port_forward.c
    stand_in.c
)
target_link_libraries(runtime PUBLIC client)

add_executable(thimble-runtime main.c)
target_link_libraries(thimble-runtime PRIVATE runtime)
thimble_link_static(thimble-runtime)
add_dependencies(thimble-runtime thimble-keeper thimble-image guest-files)
