/* The input is a kernel of either format, and its last byte sizes the initrd. */
#include "base/sparse.h"
#include "boot/boot.h"
#include "boot/x86_64/layout.h"
#include "fuzz/vmm/input_file.h"

#include <asm/bootparam.h>
#include <assert.h>
#include <string.h>

#define MEMORY_BYTES (8 * MIB)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static uint8_t initrd[UINT8_MAX * 64];
    size_t initrd_bytes = size > 0 ? data[size - 1] * 64UL : 0;
    char kernel_path[32], initrd_path[32];
    struct guest_memory memory = {sparse_alloc(MEMORY_BYTES), MEMORY_BYTES};
    struct boot_machine machine = {&memory, 2, 4};
    struct boot_request request = {kernel_path, initrd_path, {"a -- b"}};
    struct boot_entry entry;
    struct error err;

    memset(initrd, 'i', sizeof(initrd));
    AUTO_CLOSE int kernel_fd = file_with(data, size, kernel_path);
    AUTO_CLOSE int initrd_fd = file_with(initrd, initrd_bytes, initrd_path);
    assert(kernel_fd >= 0 && initrd_fd >= 0);
    request.kernel_fd = kernel_fd;
    request.initrd_fd = initrd_fd;
    boot_place_memory(&memory);
    boot_place_devices(&machine);

    /* Nothing that was loaded has written over anything else. */
    if (boot_load(&machine, &request, &entry, &err) == 0) {
        const struct boot_params *params =
            guest_memory_at(&memory, entry.argument, sizeof(*params));

        assert(entry.address.value >= X86_KERNEL_LOWEST && entry.address.value < MEMORY_BYTES);
        assert(initrd_bytes == 0 || params->hdr.ramdisk_image > entry.address.value);
        assert(memcmp(memory.host + params->hdr.ramdisk_image, initrd, initrd_bytes) == 0);
        assert(strstr((char *)memory.host + params->hdr.cmd_line_ptr, " a -- b"));
    }
    munmap(memory.host, MEMORY_BYTES);
    return 0;
}
