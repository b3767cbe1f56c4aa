add_library(copy STATIC copy.c sweeper.c)
target_link_libraries(copy PUBLIC wire)

add_library(copy_tar STATIC tar_in.c tar_out.c)
target_link_libraries(copy_tar PUBLIC copy expander archive_libraries)

add_executable(thimble-tar ../cli/cp_tar.c)
target_link_libraries(thimble-tar PRIVATE copy_tar cli)
set_target_properties(thimble-tar PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libexec/thimble)
thimble_link_static(thimble-tar)
if(NOT THIMBLE_SANITIZE)
    install(TARGETS thimble-tar DESTINATION libexec/thimble)
endif()
