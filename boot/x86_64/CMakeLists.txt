target_sources(boot PRIVATE acpi.c aml.c bzimage.c elf.c fdt_nodes.c layout.c load.c)
