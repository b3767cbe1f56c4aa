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

# thimble_jail(NAME SOURCE): the library NAME, which holds the `struct jail` of that name. SOURCE
# defines NAME_spec, and is compiled in the target of that name.
function(thimble_jail name source)
    add_library(${name}_spec STATIC ${source})
    if(THIMBLE_SANITIZE)
        target_compile_definitions(${name}_spec PUBLIC JAIL_SANITIZED)
    endif()
    generate_with_libseccomp(compile-${name} ${name}_filters.c
                             ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/compile_filters.c)
    target_compile_definitions(compile-${name} PRIVATE JAIL_NAME="${name}" JAIL_SPEC=${name}_spec)
    target_link_libraries(compile-${name} PRIVATE ${name}_spec)
    add_library(${name} STATIC ${name}_filters.c)
    target_link_libraries(${name} PUBLIC ${name}_spec jail)
endfunction()
