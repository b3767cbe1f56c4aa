#include "boot/boot.h"
#include "boot/x86_64/layout.h"
#include "tests/unit/boot/boot_fixtures.h"

#include <asm/bootparam.h>
#include <elf.h>
#include <stdio.h>

#define LOAD_ADDRESS (2 * MIB)

static struct error err;
static struct guest_memory memory;
static struct boot_entry entry;

static struct elf_kernel {
    Elf64_Ehdr header;
    Elf64_Phdr segments[3];
    char text[8], data[8], note[8];
} elf = {
    {{0x7f, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB},
     ET_EXEC,
     EM_X86_64,
     .e_entry = LOAD_ADDRESS + 1,
     .e_phoff = sizeof(Elf64_Ehdr),
     .e_phentsize = sizeof(Elf64_Phdr),
     .e_phnum = 3},
    {{PT_LOAD, 0, offsetof(struct elf_kernel, text), 0, LOAD_ADDRESS, 8, 8},
     {PT_LOAD, 0, offsetof(struct elf_kernel, data), 0, 3 * MIB, 8, MIB},
     {PT_NOTE, 0, offsetof(struct elf_kernel, note), 0, 0, 8, 8}},
    "text",
    "data",
    "thimble",
};

static union {
    struct boot_params params;
    char bytes[4096];
} bzimage = {.params.hdr = {.setup_sects = 1,
                            .syssize = 192,
                            .jump = 0x6aeb,
                            .header = 0x53726448,
                            .version = 0x020f,
                            .kernel_version = 0x100,
                            .xloadflags = XLF_KERNEL_64,
                            .initrd_addr_max = 0x7fffffff,
                            .cmdline_size = 2047,
                            .pref_address = LOAD_ADDRESS,
                            .init_size = 2 * MIB}};

static int load(const char *kernel, const char *initrd, uint64_t memory_bytes)
{
    struct boot_machine machine = {&memory, 1, 1};
    struct boot_request request = {kernel, initrd, {""}, .seed = "a seed"};

    memory = (struct guest_memory){map_ram(memory_bytes), memory_bytes};
    boot_place_memory(&memory);
    boot_place_devices(&machine);
    int result =
        boot_open_files(&request, &err) < 0 ? -1 : boot_load(&machine, &request, &entry, &err);
    boot_close_files(&request);
    return result;
}

static int load_elf(const char *initrd, uint64_t memory_bytes)
{
    return load(put("kernel", &elf, sizeof(elf)), initrd, memory_bytes);
}

static const struct boot_params *params(void)
{
    return (const struct boot_params *)(memory.host + entry.argument.value);
}

START_TEST(an_elf_kernel_with_the_marker_gets_a_tree_and_a_seed)
{
    ck_assert_int_eq(load_elf(put("initrd", "070701", 7), 5 * GIB), 0);
    ck_assert_uint_eq(entry.address.value, LOAD_ADDRESS + 1);
    ck_assert_str_eq((char *)memory.host + 3 * MIB, "data");
    ck_assert_uint_eq(params()->hdr.ramdisk_image, 2 * GIB - 4096);
    ck_assert_str_eq((char *)memory.host + params()->hdr.ramdisk_image, "070701");
    ck_assert_uint_eq(params()->e820_table[2].addr, 4 * GIB);
    ck_assert_uint_eq(params()->e820_table[2].size, 2 * GIB);

    const struct setup_data *tree = (void *)(memory.host + params()->hdr.setup_data);
    const struct setup_data *seed = (void *)(memory.host + tree->next);
    ck_assert_uint_eq(tree->type, SETUP_DTB);
    ck_assert_uint_ge(params()->hdr.setup_data, params()->e820_table[0].size);
    ck_assert_uint_lt(tree->next, params()->e820_table[1].addr);
    ck_assert_ptr_eq(seed, tree->data + tree->len);
    ck_assert_str_eq((const char *)seed->data, "a seed");
    ck_assert_uint_eq(params()->acpi_rsdp_addr, 0);

    uint8_t sum = 0;
    for (int i = 0; i < 16; i++)
        sum += memory.host[i];
    ck_assert_mem_eq(memory.host, "_MP_", 4);
    ck_assert_uint_eq(sum, 0);
}

START_TEST(any_other_kernel_gets_acpi_alone)
{
    snprintf(bzimage.bytes + 0x300, 64, "6.1.0 (thimble@builder)");
    snprintf(bzimage.bytes + 1024, 64, "payload");
    ck_assert_int_eq(load(put("vmlinux", &bzimage, sizeof(bzimage)), NULL, 8 * MIB), 0);
    ck_assert_str_eq((char *)memory.host + LOAD_ADDRESS, "payload");
    ck_assert_uint_eq(entry.address.value, LOAD_ADDRESS + 0x200);
    ck_assert_mem_eq(memory.host + params()->acpi_rsdp_addr, "RSD PTR ", 8);
    ck_assert_uint_eq(params()->e820_table[1].addr, params()->acpi_rsdp_addr);
    ck_assert_mem_ne(memory.host, "_MP_", 4);
    ck_assert_uint_eq(((struct setup_data *)(memory.host + params()->hdr.setup_data))->next, 0);

    snprintf(bzimage.bytes + 0x300, 64, "6.12.1-thimble");
    ck_assert_int_eq(load(put("vmlinux", &bzimage, sizeof(bzimage)), NULL, 8 * MIB), 0);
    ck_assert(!entry.has_power_button);
}

START_TEST(the_initrd_never_overlaps_the_kernel)
{
    static const char page[4097];

    ck_assert_int_eq(load_elf(put("initrd", page, 4096), 4 * MIB + 4096), 0);
    ck_assert_uint_eq(params()->hdr.ramdisk_image, 4 * MIB);
    ck_assert_int_eq(load_elf(put("initrd", page, 4097), 4 * MIB + 4096), -1);
    assert_contains(err.message, "needs 5 MiB");
    ck_assert_int_eq(load_elf(NULL, 4096), -1);
    assert_contains(err.message, "needs 4 MiB");
}

#define FIELD(name) offsetof(struct elf_kernel, name), sizeof(elf.name)
static const struct {
    size_t offset, width;
    uint64_t value;
    const char *complaint;
} damages[] = {
    {FIELD(header.e_machine), EM_AARCH64, "for arm64"},
    {FIELD(header.e_type), ET_DYN, "not a kernel"},
    {FIELD(header.e_phnum), 17, "unusual program headers"},
    {FIELD(header.e_phoff), UINT64_MAX - 8, "truncated"},
    {FIELD(header.e_shoff), 4096, "truncated"},
    {FIELD(header.e_entry), LOAD_ADDRESS + 8, "entry point"},
    {FIELD(segments[0].p_paddr), X86_BOOT_PARAMS, "not in order"},
    {FIELD(segments[1].p_paddr), LOAD_ADDRESS + 7, "not in order"},
    {FIELD(segments[1].p_memsz), UINT64_MAX - MIB, "not in order"},
    {FIELD(segments[1].p_memsz), 7, "not in order"},
    {FIELD(segments[1].p_offset), UINT64_MAX - 3, "truncated"},
    {FIELD(segments[2].p_filesz), 9, "truncated"},
};

START_TEST(a_damaged_elf_kernel_is_refused)
{
    memcpy((char *)&elf + damages[_i].offset, &damages[_i].value, damages[_i].width);
    ck_assert_int_eq(load_elf(NULL, 8 * MIB), -1);
    assert_contains(err.message, damages[_i].complaint);
}

START_TEST(the_wrong_file_is_called_what_it_is)
{
    char arm64[64] = {[0x38] = 'A', 'R', 'M', 0x64};

    ck_assert_int_eq(load(put("kernel", arm64, sizeof(arm64)), NULL, 8 * MIB), -1);
    assert_contains(err.message, "an arm64 kernel");
    ck_assert_int_eq(load(put("kernel", "070701", 6), NULL, 8 * MIB), -1);
    assert_contains(err.message, "a cpio archive");
    ck_assert_int_eq(load_elf(put("initrd", &bzimage, sizeof(bzimage)), 8 * MIB), -1);
    assert_contains(err.message, "swapped");
    ck_assert_int_eq(load(put("kernel", &bzimage, sizeof(bzimage) - 16), NULL, 8 * MIB), -1);
    assert_contains(err.message, "truncated");
    bzimage.params.hdr.xloadflags = 0;
    ck_assert_int_eq(load(put("kernel", &bzimage, sizeof(bzimage)), NULL, 8 * MIB), -1);
    assert_contains(err.message, "32-bit");
}

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, an_elf_kernel_with_the_marker_gets_a_tree_and_a_seed);
    tcase_add_test(tests, any_other_kernel_gets_acpi_alone);
    tcase_add_test(tests, the_initrd_never_overlaps_the_kernel);
    tcase_add_loop_test(tests, a_damaged_elf_kernel_is_refused, 0, ARRAY_SIZE(damages));
    tcase_add_test(tests, the_wrong_file_is_called_what_it_is);
}
