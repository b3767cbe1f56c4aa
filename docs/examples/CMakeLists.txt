add_executable(example-run run.c)
target_link_libraries(example-run PRIVATE libthimble)
set_target_properties(example-run PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
