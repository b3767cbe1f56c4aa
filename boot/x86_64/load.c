/* Linux's 64-bit boot protocol: Documentation/arch/x86/boot.rst and zero-page.rst. */
#include "boot/boot.h"
#include "boot/fdt.h"
#include "boot/x86_64/acpi.h"
#include "boot/x86_64/kernel.h"
#include "boot/x86_64/layout.h"

#include <string.h>

#define PAGE_BYTES          4096
#define TABLE_ENTRIES       512
#define PAGE_PRESENT_WRITE  0x03
#define PAGE_LARGE          0x80
#define LOADER_UNREGISTERED 0xff
#define CMDLINE_ROOM_BYTES  0x2000

enum {
    E820_RAM = 1,
    E820_RESERVED
};

/*
 * panic_w: the reboot after a panic is a warm one, which marks it even without pvpanic.
 * swiotlb: devices reach all of RAM, and a large guest would clear 64 MiB of bounce buffers.
 * noreplace-smp: taking the lock prefixes out of a one-CPU kernel costs milliseconds.
 * tsc: the watchdog checks the TSC against kvm-clock, which is made of it, and warns after pauses.
 * cpu_init_udelay: Linux gives each further CPU 10 ms to reset, unless it knows the CPU's family.
 */
static const struct cmdline_platform platform_arguments = {
    .always = "panic=-1 reboot=p,panic_w swiotlb=noforce noreplace-smp tsc=nowatchdog "
              "cpu_init_udelay=0",
    .early_console = "earlyprintk=ttyS0",
};

/* For the first MiB, which lies below any kernel that fits. */
static void *low_memory(const struct boot_machine *machine, uint64_t address, size_t length)
{
    return guest_memory_at(machine->memory, GPA(address), length);
}

static int plan_kernel(const struct boot_file *kernel, struct kernel_plan *plan, struct error *err)
{
    if (kernel->format == IMAGE_ELF)
        return kernel_plan_elf(kernel, plan, err);
    if (kernel->format == IMAGE_BZIMAGE)
        return kernel_plan_bzimage(kernel, plan, err);
    image_refuse(kernel, kernel->description, KERNEL_CURE, err);
    return -1;
}

/* As high as it can go, which leaves the kernel the most room to unpack and move. */
static int place_initrd(const struct guest_memory *memory, const struct kernel_plan *plan,
                        uint64_t initrd_bytes, gpa_t *address, struct error *err)
{
    uint64_t limit = min_u64(X86_HOLE_START, (uint64_t)plan->header.initrd_addr_max + 1);
    uint64_t needed = align_up(plan->end.value, PAGE_BYTES) + align_up(initrd_bytes, PAGE_BYTES);

    if (image_check_room(memory, needed, limit, initrd_bytes > 0, err) < 0)
        return -1;
    *address = GPA(align_down(min_u64(memory->size_bytes, limit) - initrd_bytes, PAGE_BYTES));
    return 0;
}

static void add_e820(struct boot_params *params, uint64_t start, uint64_t end, uint32_t type)
{
    params->e820_table[params->e820_entries++] = (struct boot_e820_entry){start, end - start, type};
}

/* Linux searches this map 15,000 times as it boots, so each range counts. */
static void write_memory_map(const struct guest_memory *memory, struct boot_params *params)
{
    add_e820(params, 0, X86_BASE_RAM_END, E820_RAM);
    if (params->acpi_rsdp_addr)
        add_e820(params, X86_ACPI, X86_KERNEL_LOWEST, E820_RESERVED);
    for (unsigned i = 0; i < memory->region_count; i++) {
        const struct guest_region *region = &memory->regions[i];

        add_e820(params, max_u64(region->base.value, X86_KERNEL_LOWEST),
                 region->base.value + region->size_bytes, E820_RAM);
    }
}

/* Linux splits the map's RAM around setup data. In place of ACPI's tables, it is outside the map.
 */
static uint64_t setup_data_address(bool with_tree)
{
    return with_tree ? X86_ACPI : X86_SETUP_DATA;
}

/* A list of the device tree, if wanted, and the seed. */
static int write_setup_data(const struct boot_machine *machine, const uint8_t *seed, bool with_tree,
                            struct error *err)
{
    uint64_t address = setup_data_address(with_tree);
    struct setup_data *entry = low_memory(machine, address, X86_SETUP_DATA_BYTES);

    if (with_tree) {
        struct fdt_writer writer = fdt_start_machine(
            machine, entry->data, X86_SETUP_DATA_BYTES - 2 * sizeof(*entry) - BOOT_SEED_BYTES);
        ssize_t length = fdt_end_machine(&writer, err);

        if (length < 0)
            return -1;
        entry->type = SETUP_DTB;
        entry->len = (uint32_t)align_up((uint64_t)length, _Alignof(struct setup_data));
        entry->next = address + sizeof(*entry) + entry->len;
        entry = (struct setup_data *)(entry->data + entry->len);
    }
    entry->type = SETUP_RNG_SEED;
    entry->len = BOOT_SEED_BYTES;
    memcpy(entry->data, seed, BOOT_SEED_BYTES);
    return 0;
}

/*
 * A kernel that can read an MP table searches 66 KiB for one, and maps the rest anew at every step.
 * This floating pointer (MultiProcessor Specification 1.4, section 4.1) lies where it looks first,
 * and has no table. Only our own kernels get it, as they follow the tree and never read it.
 */
static void end_mp_table_search(const struct boot_machine *machine)
{
    static const struct {
        char signature[4];
        uint32_t table;
        uint8_t paragraphs, revision, checksum, default_configuration, features[4];
    } pointer = {{'_', 'M', 'P', '_'}, 0, 1, 4, .checksum = 0x9b, .default_configuration = 5};

    memcpy(low_memory(machine, X86_MP_POINTER, sizeof(pointer)), &pointer, sizeof(pointer));
}

/* Flat segments, and the RAM below the hole mapped to itself in 2 MiB pages. */
static void write_cpu_tables(const struct boot_machine *machine)
{
    enum {
        DIRECTORIES = X86_HOLE_START / GIB
    };
    uint64_t *gdt = low_memory(machine, X86_GDT, X86_GDT_BYTES);
    uint64_t *top = low_memory(machine, X86_PAGE_TABLES, (2UL + DIRECTORIES) * PAGE_BYTES);
    uint64_t *pointers = top + TABLE_ENTRIES;
    uint64_t *directories = pointers + TABLE_ENTRIES;

    gdt[X86_CODE_SELECTOR / 8] = 0x00af9b000000ffff;
    gdt[X86_DATA_SELECTOR / 8] = 0x00cf93000000ffff;
    top[0] = (X86_PAGE_TABLES + PAGE_BYTES) | PAGE_PRESENT_WRITE;
    for (uint64_t i = 0; i < DIRECTORIES; i++)
        pointers[i] = (X86_PAGE_TABLES + (2 + i) * PAGE_BYTES) | PAGE_PRESENT_WRITE;
    for (uint64_t i = 0; i < (uint64_t)DIRECTORIES * TABLE_ENTRIES; i++)
        directories[i] = i * 2 * MIB | PAGE_PRESENT_WRITE | PAGE_LARGE;
}

static void write_boot_params(const struct boot_machine *machine, const struct kernel_plan *plan,
                              gpa_t initrd, uint64_t initrd_bytes, bool with_acpi)
{
    struct boot_params *params = low_memory(machine, X86_BOOT_PARAMS, sizeof(*params));

    params->hdr = plan->header;
    params->hdr.type_of_loader = LOADER_UNREGISTERED;
    params->hdr.cmd_line_ptr = X86_CMDLINE;
    params->hdr.setup_data = setup_data_address(!with_acpi);
    params->hdr.ramdisk_image = initrd_bytes > 0 ? (uint32_t)initrd.value : 0;
    params->hdr.ramdisk_size = (uint32_t)initrd_bytes;
    params->acpi_rsdp_addr = with_acpi ? X86_ACPI : 0;
    write_memory_map(machine->memory, params);
}

static int copy_images(const struct guest_memory *memory, const struct boot_file *kernel,
                       const struct kernel_plan *plan, const struct boot_file *initrd,
                       gpa_t initrd_address, struct error *err)
{
    for (unsigned i = 0; i < plan->piece_count; i++) {
        const struct kernel_piece *piece = &plan->pieces[i];

        if (image_read_to_guest(kernel, piece->file_offset, piece->file_bytes, memory,
                                piece->address, err) < 0)
            return -1;
    }
    return image_read_to_guest(initrd, 0, initrd->size_bytes, memory, initrd_address, err);
}

int boot_load(const struct boot_machine *machine, const struct boot_request *request,
              struct boot_entry *entry, struct error *err)
{
    struct boot_file kernel, initrd = {0};
    struct kernel_plan plan;
    gpa_t initrd_address;

    if (image_open_kernel(&kernel, request->kernel_path, request->kernel_fd, err) < 0 ||
        (request->initrd_path &&
         image_open_initrd(&initrd, request->initrd_path, request->initrd_fd, err) < 0) ||
        plan_kernel(&kernel, &plan, err) < 0 ||
        place_initrd(machine->memory, &plan, initrd.size_bytes, &initrd_address, err) < 0)
        return -1;

    /* Never both: a kernel would find its devices twice. */
    bool with_tree =
        request->tables == BOOT_TABLES_AUTO ? plan.has_marker : request->tables == BOOT_TABLES_DT;
    size_t cmdline_bytes = min_u64((uint64_t)plan.header.cmdline_size + 1, CMDLINE_ROOM_BYTES);
    if (cmdline_build(&request->cmdline, &platform_arguments,
                      low_memory(machine, X86_CMDLINE, cmdline_bytes), cmdline_bytes, err) < 0 ||
        write_setup_data(machine, request->seed, with_tree, err) < 0 ||
        copy_images(machine->memory, &kernel, &plan, &initrd, initrd_address, err) < 0)
        return -1;
    if (!with_tree)
        acpi_write_tables(machine, low_memory(machine, X86_ACPI, X86_ACPI_BYTES));
    else if (plan.has_marker)
        end_mp_table_search(machine);
    write_cpu_tables(machine);
    write_boot_params(machine, &plan, initrd_address, initrd.size_bytes, !with_tree);

    *entry = (struct boot_entry){plan.entry, GPA(X86_BOOT_PARAMS), .has_power_button = !with_tree};
    return 0;
}
