/* Linux's boot protocol: Documentation/arch/arm64/booting.rst. */
#include "boot/arm64/kernel.h"
#include "boot/arm64/layout.h"
#include "boot/boot.h"
#include "boot/fdt.h"

#include <libfdt.h>

#define CMDLINE_BYTES    2048
#define KASLR_SEED_BYTES 8
/* The kernel and the initrd must lie within so much of the start of RAM. */
#define REACH_BYTES (32 * GIB)

#define TEXT(number)    TEXT_OF(number)
#define TEXT_OF(number) #number

/*
 * panic_w: the reboot after a panic is a warm one, which marks it even without pvpanic.
 * swiotlb: devices reach all of RAM, so no bounce buffer is worth clearing.
 * rcupdate: a guest cannot be told that it stood still, and would report each restore as a stall.
 */
static const struct cmdline_platform platform_arguments = {
    .always = "panic=-1 reboot=panic_w swiotlb=noforce rcupdate.rcu_cpu_stall_suppress=1",
    .early_console = "earlycon=pl011,mmio32," TEXT(ARM64_EARLY_CONSOLE),
};

static void put_address(struct fdt_writer *writer, const char *name, uint64_t address)
{
    fdt64_t value = cpu_to_fdt64(address);

    fdt_put_bytes(writer, name, &value, sizeof(value));
}

static int write_tree(const struct boot_machine *machine, const struct boot_request *request,
                      gpa_t initrd, uint64_t initrd_bytes, struct error *err)
{
    void *blob = guest_memory_at(machine->memory, GPA(ARM64_TREE), ARM64_TREE_BYTES);
    char cmdline[CMDLINE_BYTES];

    if (cmdline_build(&request->cmdline, &platform_arguments, cmdline, sizeof(cmdline), err) < 0)
        return -1;

    struct fdt_writer writer = fdt_start_machine(machine, blob, ARM64_TREE_BYTES);
    fdt_open_node(&writer, "chosen");
    fdt_put_text(&writer, "bootargs", cmdline);
    fdt_put_bytes(&writer, "kaslr-seed", request->seed, KASLR_SEED_BYTES);
    fdt_put_bytes(&writer, "rng-seed", request->seed + KASLR_SEED_BYTES,
                  BOOT_SEED_BYTES - KASLR_SEED_BYTES);
    if (initrd_bytes > 0) {
        put_address(&writer, "linux,initrd-start", initrd.value);
        put_address(&writer, "linux,initrd-end", initrd.value + initrd_bytes);
    }
    fdt_close_node(&writer);
    return fdt_end_machine(&writer, err) < 0 ? -1 : 0;
}

int boot_load(const struct boot_machine *machine, const struct boot_request *request,
              struct boot_entry *entry, struct error *err)
{
    const struct guest_memory *memory = machine->memory;
    AUTO_KERNEL(kernel);
    struct boot_file initrd = {0};

    if (request->tables == BOOT_TABLES_ACPI)
        return error_config(err, "an arm64 guest gets a device tree, not ACPI; leave out --tables");
    /* The initrd first: only its refusal can tell that the two were swapped. */
    if ((request->initrd_path &&
         image_open_initrd(&initrd, request->initrd_path, request->initrd_fd, err) < 0) ||
        kernel_open(&kernel, request->kernel_path, request->kernel_fd, err) < 0)
        return -1;

    /* The kernel stays where it is put, so the initrd can follow it. */
    gpa_t after = GPA(align_up(kernel.entry.value + kernel.memory_bytes, ARM64_PAGE_MAX_BYTES));
    uint64_t needed = after.value - ARM64_RAM + align_up(initrd.size_bytes, ARM64_PAGE_MAX_BYTES);
    if (image_check_room(memory, needed, REACH_BYTES, initrd.size_bytes > 0, err) < 0 ||
        write_tree(machine, request, after, initrd.size_bytes, err) < 0 ||
        kernel_read(&kernel, guest_memory_at(memory, kernel.entry, kernel.memory_bytes), err) < 0 ||
        (initrd.size_bytes > 0 &&
         image_read_to_guest(&initrd, 0, initrd.size_bytes, memory, after, err) < 0))
        return -1;
    *entry = (struct boot_entry){kernel.entry, GPA(ARM64_TREE)};
    return 0;
}
