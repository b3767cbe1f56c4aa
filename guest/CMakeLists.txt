# What both ends of the protocol share.
add_library(wire STATIC wire.c)
target_link_libraries(wire PUBLIC base)
