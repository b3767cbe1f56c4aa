/* The input is an arm64 kernel in any of its forms. */
#include "base/sparse.h"
#include "boot/arm64/layout.h"
#include "boot/boot.h"
#include "fuzz/vmm/input_file.h"

#include <assert.h>
#include <libfdt.h>
#include <string.h>

#define MEMORY_BYTES (4 * MIB)
#define INITRD       "070701 and so on"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Nothing that was loaded has written over anything else, or past the kernel's own size. */
static void check_loaded(const struct guest_memory *memory, const struct boot_entry *entry)
{
    const void *tree = guest_memory_at(memory, entry->argument, ARM64_TREE_BYTES);
    const uint8_t *kernel = guest_memory_at(memory, entry->address, 64);
    uint64_t kernel_bytes;

    assert(fdt_check_full(tree, ARM64_TREE_BYTES) == 0);
    assert(entry->address.value >= ARM64_KERNEL && memcmp(kernel + 0x38, "ARM\x64", 4) == 0);
    memcpy(&kernel_bytes, kernel + 0x10, sizeof(kernel_bytes));

    gpa_t start = GPA(
        fdt64_ld(fdt_getprop(tree, fdt_path_offset(tree, "/chosen"), "linux,initrd-start", NULL)));
    const uint8_t *initrd = guest_memory_at(memory, start, sizeof(INITRD));
    assert(initrd >= kernel + kernel_bytes && strcmp((const char *)initrd, INITRD) == 0);
    assert(kernel + kernel_bytes == initrd || kernel[kernel_bytes] == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char kernel_path[32], initrd_path[32];
    struct guest_memory memory = {sparse_alloc(MEMORY_BYTES), MEMORY_BYTES};
    struct boot_machine machine = {&memory, 2, 4};
    struct boot_request request = {kernel_path, initrd_path, {""}};
    struct boot_entry entry;
    struct error err;
    AUTO_CLOSE int kernel_fd = file_with(data, size, kernel_path);
    AUTO_CLOSE int initrd_fd = file_with(INITRD, sizeof(INITRD), initrd_path);

    assert(kernel_fd >= 0 && initrd_fd >= 0);
    request.kernel_fd = kernel_fd;
    request.initrd_fd = initrd_fd;
    boot_place_memory(&memory);
    boot_place_devices(&machine);
    if (boot_load(&machine, &request, &entry, &err) == 0)
        check_loaded(&memory, &entry);
    munmap(memory.host, MEMORY_BYTES);
    return 0;
}
