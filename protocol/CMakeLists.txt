# What both ends of the protocol share.
set(wire_sources wire.c chunks.c netlink.c tree_inodes.c tree_read.c tree_receive.c tree_send.c tree_trail.c tree_write.c)
add_library(wire STATIC ${wire_sources})
target_link_libraries(wire PUBLIC base)
