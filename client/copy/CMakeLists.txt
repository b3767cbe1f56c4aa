add_library(copy STATIC copy.c)
target_link_libraries(copy PUBLIC wire)
