# The filters are compiled when the monitor is built, so it neither links libseccomp nor waits for it.
pkg_check_modules(SECCOMP REQUIRED IMPORTED_TARGET libseccomp)
add_library(jail_rules STATIC ../vmm/vmm_jail_spec.c)
target_compile_definitions(jail_rules PRIVATE JAIL_ARCH_RULES="vmm/arch/${THIMBLE_ARCH}/rules.inc")
add_executable(compile-filters compile_filters.c)
target_link_libraries(compile-filters PRIVATE jail_rules PkgConfig::SECCOMP)
set_target_properties(compile-filters PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_custom_command(OUTPUT filters.c COMMAND compile-filters filters.c DEPENDS compile-filters)

add_library(vmm_jail STATIC filters.c landlock.c ../vmm/allowed_paths.c jail.c jail_root.c jail_thread.c jail_view.c)
target_link_libraries(vmm_jail PUBLIC base)
