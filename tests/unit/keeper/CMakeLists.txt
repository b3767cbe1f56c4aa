thimble_unit_test(keeper-parts SOURCES test_parts.c LIBRARIES keeper relay)
thimble_unit_test(keeper-life SOURCES test_life.c LIBRARIES keeper)
thimble_unit_test(keeper-record SOURCES test_record.c LIBRARIES keeper)

# A tree like an installed one, in which the keeper finds a scripted monitor. The tests that start
# keepers are in it too, since the library finds the keeper relative to itself.
set(tree ${CMAKE_CURRENT_BINARY_DIR}/scripted)
add_executable(scripted-monitor scripted_memory.c scripted_monitor.c)
target_link_libraries(scripted-monitor PRIVATE base wire)
thimble_link_static(scripted-monitor)
set_target_properties(scripted-monitor PROPERTIES
    OUTPUT_NAME thimble-vmm RUNTIME_OUTPUT_DIRECTORY ${tree}/bin)

set(helpers thimble-image thimble-keeper thimble-egress thimble-relay thimble-share)
list(TRANSFORM helpers PREPEND ${PROJECT_BINARY_DIR}/libexec/thimble/ OUTPUT_VARIABLE programs)
set(share ${PROJECT_BINARY_DIR}/share/thimble)
add_custom_command(OUTPUT ${tree}/share/thimble/vmlinux
    COMMAND ${CMAKE_COMMAND} -E make_directory ${tree}/libexec/thimble ${tree}/share/thimble
    COMMAND ${CMAKE_COMMAND} -E copy ${programs} ${tree}/libexec/thimble
    COMMAND ${CMAKE_COMMAND} -E copy ${share}/busybox.img ${tree}/share/thimble
    COMMAND ${CMAKE_COMMAND} -E touch ${tree}/share/thimble/init.cpio ${tree}/share/thimble/vmlinux
    DEPENDS ${helpers} guest-files VERBATIM)
add_custom_target(scripted-tree DEPENDS ${tree}/share/thimble/vmlinux scripted-monitor)

foreach(name busy sequences)
    thimble_unit_test(keeper-${name} SOURCES test_${name}.c scripted_host.c LIBRARIES client)
    set_target_properties(test-keeper-${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${tree}/bin)
    add_dependencies(test-keeper-${name} scripted-tree)
endforeach()
