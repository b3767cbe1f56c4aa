
add_library(boot_arm64 STATIC fdt_nodes.c gzip.c kernel.c layout.c load.c)
target_link_libraries(boot_arm64 PUBLIC boot_shared)
