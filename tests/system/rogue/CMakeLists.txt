# A guest with no operating system, and no C library.
add_executable(rogue rogue_driver.c main.c offences.c x86_64.c)
target_compile_options(rogue PRIVATE -ffreestanding -fno-pie -fno-stack-protector -fno-sanitize=all
    -fcf-protection=none -mgeneral-regs-only -mno-red-zone -U_FORTIFY_SOURCE)
target_link_options(rogue PRIVATE -nostdlib -static -fno-sanitize=all -Wl,--entry=start)
set_target_properties(rogue PROPERTIES POSITION_INDEPENDENT_CODE OFF
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
