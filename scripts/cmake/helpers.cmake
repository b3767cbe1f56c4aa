# The kinds of program that the project builds.

file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/link-maps)

# Links TARGET as a static PIE. The sanitizers' run time needs the dynamic loader.
# From the linker's map, the notices learn whose libraries are in the program.
function(thimble_link_static target)
    if(NOT THIMBLE_SANITIZE)
        target_link_options(${target} PRIVATE -static-pie -Wl,-Map=${PROJECT_BINARY_DIR}/link-maps)
        set_property(GLOBAL APPEND PROPERTY THIMBLE_STATIC ${target})
    endif()
endfunction()

# Leads TARGET's calls of each function, and those of what links it, through its WRAP().
function(wrap_functions target)
    foreach(function ${ARGN})
        target_link_options(${target} PUBLIC -Wl,--wrap=${function})
    endforeach()
endfunction()

# thimble_tool(NAME SOURCES file... LIBRARIES target...): libexec/thimble/thimble-NAME, which
# `thimble NAME` becomes. Its --help is the source of its man page.
function(thimble_tool name)
    cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
    add_executable(thimble-${name} ${ARG_SOURCES})
    target_link_libraries(thimble-${name} PRIVATE ${ARG_LIBRARIES} cli)
    set_target_properties(thimble-${name} PROPERTIES
        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libexec/thimble)
    thimble_link_static(thimble-${name})
    add_dependencies(thimble thimble-${name})
    set_property(GLOBAL APPEND PROPERTY THIMBLE_TOOLS thimble-${name})
    if(NOT THIMBLE_SANITIZE)
        install(TARGETS thimble-${name} DESTINATION libexec/thimble)
    endif()
endfunction()

# thimble_unit_test(NAME SOURCES file... LIBRARIES target...): a Check program, test-NAME.
function(thimble_unit_test name)
    cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
    add_executable(test-${name} ${ARG_SOURCES})
    target_link_libraries(test-${name} PRIVATE ${ARG_LIBRARIES} unit_main)
    set_target_properties(test-${name} PROPERTIES
        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/unit)
    add_test(NAME unit-${name} COMMAND test-${name})
    set_tests_properties(unit-${name} PROPERTIES LABELS unit TIMEOUT 600)
endfunction()
