add_executable(stopwatch stopwatch.c)
thimble_link_static(stopwatch)
set_target_properties(stopwatch PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_subdirectory(io)

add_executable(exec-stopwatch exec_stopwatch.c)
target_link_libraries(exec-stopwatch PRIVATE libthimble)
set_target_properties(exec-stopwatch PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
