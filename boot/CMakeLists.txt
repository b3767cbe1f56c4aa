find_library(FDT_LIBRARY libfdt.a REQUIRED)

add_library(boot STATIC cmdline.c fdt.c image.c)
target_link_libraries(boot PUBLIC base PRIVATE ${FDT_LIBRARY})
add_subdirectory(${THIMBLE_ARCH})
