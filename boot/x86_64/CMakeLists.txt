add_library(boot_x86_64 STATIC acpi.c aml.c bzimage.c elf.c fdt_nodes.c layout.c load.c)
target_link_libraries(boot_x86_64 PUBLIC boot_shared)
