# Filters are compiled when a program is built, so it neither links libseccomp nor waits for it.
pkg_check_modules(SECCOMP REQUIRED IMPORTED_TARGET GLOBAL libseccomp)

# Builds the program GENERATOR from the sources, and runs it to make the file OUTPUT.
function(generate_with_libseccomp generator output)
    add_executable(${generator} ${ARGN})
    target_link_libraries(${generator} PRIVATE PkgConfig::SECCOMP)
    set_target_properties(${generator} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
    add_custom_command(OUTPUT ${output} COMMAND ${generator} >${output} DEPENDS ${generator})
endfunction()

generate_with_libseccomp(list-calls call_names.c list_calls.c)
add_library(jail STATIC call_names.c jail.c jail_root.c jail_thread.c jail_view.c landlock.c)
target_link_libraries(jail PUBLIC base)

# thimble_jails(LIBRARY SOURCE NAME...): LIBRARY holds a `struct jail` for each NAME. SOURCE defines
# each NAME_spec, and is compiled in the target LIBRARY_spec.
function(thimble_jails library source)
    add_library(${library}_spec STATIC ${source})
    if(THIMBLE_SANITIZE)
        target_compile_definitions(${library}_spec PUBLIC JAIL_SANITIZED)
    endif()
    add_library(${library} STATIC)
    target_link_libraries(${library} PUBLIC ${library}_spec jail)
    foreach(name ${ARGN})
        generate_with_libseccomp(compile-${name} ${name}_filters.c
                                 ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/compile_filters.c)
        target_compile_definitions(compile-${name} PRIVATE JAIL_NAME="${name}" JAIL_SPEC=${name}_spec)
        target_link_libraries(compile-${name} PRIVATE ${library}_spec)
        target_sources(${library} PRIVATE ${name}_filters.c)
    endforeach()
endfunction()
