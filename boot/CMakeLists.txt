find_library(FDT_LIBRARY libfdt.a REQUIRED)

add_library(boot_shared OBJECT boot_files.c cmdline.c fdt.c boot_file.c)
target_link_libraries(boot_shared PUBLIC base ${FDT_LIBRARY})

# The arm64 loader needs no header of its architecture, so it is tested and fuzzed on any machine.
add_subdirectory(arm64)
if(THIMBLE_ARCH STREQUAL "x86_64")
    add_subdirectory(x86_64)
endif()
add_library(boot ALIAS boot_${THIMBLE_ARCH})
