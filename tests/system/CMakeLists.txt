add_executable(probe guest/endpoint.c guest/endure.c guest/init.c guest/main.c guest/traffic.c)
thimble_link_static(probe)
set_target_properties(probe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

foreach(program churn leak survey)
    add_executable(${program} guest/${program}.c)
    thimble_link_static(${program})
    set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endforeach()

add_executable(musl-client musl_client.c)
thimble_link_musl(musl-client)

if(THIMBLE_ARCH STREQUAL "x86_64")
    add_subdirectory(rogue)
endif()

add_executable(library-user library_user.c)
target_link_libraries(library-user PRIVATE libthimble)
set_target_properties(library-user PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# The sanitizers' own system calls would break the monitor's filters.
if(NOT THIMBLE_SANITIZE)
    add_test(NAME system COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run.sh ${PROJECT_BINARY_DIR})
    set_tests_properties(system PROPERTIES LABELS system TIMEOUT 7200)
endif()
