/* The arm64 loader, with kernels made here and a device tree that dtc's tools read back. */
#include "boot/arm64/layout.h"
#include "boot/boot.h"
#include "tests/unit/boot/boot_fixtures.h"

#include <libfdt.h>

#define FILE_BYTES  (256 * KIB)
#define IMAGE_BYTES (MIB + 4096)

static struct guest_memory memory;
static struct boot_machine machine = {&memory, .cpu_count = 32, .device_count = 34};
static struct boot_request request = {.cmdline = {"console=ttyAMA0 mine"},
                                      .seed = "placing"
                                              "\0"
                                              "the seed of the generator, 32 B"};
static struct boot_entry entry;
static struct error err;

/* With an EFI stub of one section. Its second instruction jumps to the middle of the file. */
static struct {
    uint32_t code[2];
    uint64_t text_offset, image_size, flags, reserved[3];
    char magic[4];
    uint32_t pe_offset;
    char pe_magic[4];
    uint16_t pe_header[10];
    uint32_t section[10];
    uint8_t bytes[FILE_BYTES - 128];
} image = {.code = {0x5a4d, 0x14000000 | FILE_BYTES / 8},
           .image_size = IMAGE_BYTES,
           .magic = "ARM\x64",
           .pe_offset = 64,
           .pe_magic = "PE",
           .pe_header = {0xaa64, 1},
           .section = {[4] = FILE_BYTES - 4096, 4096}};

static int load(const char *kernel, const char *initrd, uint64_t memory_bytes)
{
    memory = (struct guest_memory){map_ram(memory_bytes), memory_bytes};
    request.kernel_path = kernel;
    request.initrd_path = initrd;
    boot_place_memory(&memory);
    boot_place_devices(&machine);
    int result =
        boot_open_files(&request, &err) < 0 ? -1 : boot_load(&machine, &request, &entry, &err);
    boot_close_files(&request);
    return result;
}

/* Writes Image, Image.gz and vmlinuz.efi. Noise keeps the last two longer than one read. */
static void put_kernels(void)
{
    uint32_t noise = 1;

    for (size_t i = 0; i < sizeof(image.bytes); i++)
        image.bytes[i] = (uint8_t)((noise = noise * 1103515245 + 12345) >> 24);
    put("Image", &image, sizeof(image));
    put("stub", "MZ\0\0zimg\x20\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0gzip\0\0\0", 32);
    output_of("gzip -1 <Image >Image.gz && cat stub Image.gz stub >vmlinuz.efi");
}

static void assert_refused(const char *kernel, const char *complaint)
{
    ck_assert_int_eq(load(kernel, NULL, 8 * MIB), -1);
    ck_assert_int_eq(err.kind, ERROR_CONFIG);
    assert_contains(err.message, complaint);
}

static const char *const forms[] = {"Image", "Image.gz", "vmlinuz.efi"};

START_TEST(every_form_loads_the_same_bytes)
{
    image.text_offset = 0x80000;
    put_kernels();
    ck_assert_int_eq(load(forms[_i], put("initrd", "\x1f\x8b", 3), 8 * MIB), 0);
    ck_assert_uint_eq(entry.address.value, GIB + 2 * MIB + 0x80000);
    ck_assert_mem_eq(guest_memory_at(&memory, entry.address, FILE_BYTES), &image, FILE_BYTES);
    ck_assert_str_eq((char *)memory.host + 0x390000, "\x1f\x8b");
}

START_TEST(the_tree_describes_the_largest_machine)
{
    put_kernels();
    ck_assert_int_eq(load("Image", put("initrd", "070701", 7), 5 * GIB), 0);

    const void *tree = guest_memory_at(&memory, entry.argument, ARM64_TREE_BYTES);
    put("tree.dtb", tree, fdt_totalsize(tree));
    ck_assert_str_eq(output_of("dtc -o tree.dts tree.dtb 2>&1"), "");
    ck_assert_str_eq(output_of("grep -c dma-coherent tree.dts"), "34\n");
    ck_assert_str_eq(output_of("fdtget -tx tree.dtb /memory reg /rng reg /cpus/cpu@101 reg "
                               "/virtio@a020000 interrupts /interrupt-controller reg "
                               "/chosen linux,initrd-start /chosen linux,initrd-end"),
                     "0 40010000 1 3fff0000\n0 40000000 0 10\n101\n0 2 1\n"
                     "0 8000000 0 10000 0 8010000 0 400000\n0 40310000\n0 40310007\n");
    ck_assert_str_eq(
        output_of("fdtget -ts tree.dtb /chosen kaslr-seed /chosen rng-seed /chosen bootargs"),
        "placing\nthe seed of the generator, 32 B\n"
        "panic=-1 reboot=panic_w swiotlb=noforce rcupdate.rcu_cpu_stall_suppress=1 quiet mine\n");
}

/* What is loaded ends on a page boundary of any host. */
START_TEST(memory_must_hold_the_kernel_and_the_initrd)
{
    static const char page[64 * KIB + 1];
    uint64_t enough = 3 * MIB + 128 * KIB;

    put_kernels();
    ck_assert_int_eq(load("Image.gz", NULL, enough - 64 * KIB), 0);
    ck_assert_int_eq(load("Image.gz", put("initrd", page, sizeof(page) - 1), enough), 0);
    ck_assert_int_eq(load("Image.gz", put("initrd", page, sizeof(page)), enough), -1);
    assert_contains(err.message, "and the initrd needs 4 MiB");
    ck_assert_int_eq(load("Image", NULL, 4096), -1);
    output_of("truncate -s 32G initrd");
    ck_assert_int_eq(load("Image", "initrd", 40 * GIB), -1);
    assert_contains(err.message, "first 32768 MiB");
}

START_TEST(a_cut_file_is_called_truncated)
{
    put_kernels();
    output_of("truncate -s -40 Image Image.gz vmlinuz.efi");
    assert_refused(forms[_i], "truncated");
    output_of("truncate -s 64 Image Image.gz vmlinuz.efi");
    assert_refused(forms[_i], "truncated");
}

START_TEST(without_an_efi_stub_the_entry_point_shows_a_cut)
{
    image.pe_offset = 0;
    ck_assert_int_eq(load(put("Image", &image, FILE_BYTES / 2 + 8), NULL, 8 * MIB), 0);
    assert_refused(put("Image", &image, FILE_BYTES / 2 + 7), "truncated");
}

START_TEST(gzip_data_is_checked_and_bounded)
{
    put_kernels();
    output_of("printf x | dd of=Image.gz bs=1 seek=100000 conv=notrunc 2>&1");
    assert_refused("Image.gz", "damaged gzip data");

    output_of("truncate -s 1052672 Image && gzip -1 <Image >Image.gz");
    ck_assert_int_eq(load("Image.gz", NULL, 8 * MIB), 0);
    output_of("yes | head -c 9000000 | cat Image - | gzip -1 >Image.gz");
    assert_refused("Image.gz", "longer, once unpacked, than its header says");
    ck_assert_uint_eq(memory.host[2 * MIB + IMAGE_BYTES], 0);
}

static const struct {
    uint64_t text_offset, image_size, flags;
    const char *complaint;
} bad_headers[] = {
    {0, 0, 0, "older than Linux 3.17"},
    {0, MIB, 1, "big-endian"},
    {0, 64, 0, "damaged"},
    {2, MIB, 0, "damaged"},
    {-2 * MIB, 2 * MIB, 0, "damaged"},
    {0, UINT64_MAX, 0, "over 1 GiB"},
    {0, GIB, 0, "needs 1026 MiB"},
};

START_TEST(a_bad_header_is_refused)
{
    image.text_offset = bad_headers[_i].text_offset;
    image.image_size = bad_headers[_i].image_size;
    image.flags = bad_headers[_i].flags;
    put_kernels();
    for (size_t i = 0; i < ARRAY_SIZE(forms); i++)
        assert_refused(forms[i], bad_headers[_i].complaint);
}

START_TEST(other_files_are_named_for_what_they_are)
{
    char bzimage[1024] = {'M', 'Z', [0x202] = 'H', 'd', 'r', 'S'};

    put_kernels();
    assert_refused(put("kernel", bzimage, sizeof(bzimage)), "an x86 bzImage");
    assert_refused(put("kernel", "\177ELF", 4), "arch/arm64/boot");
    output_of("echo 070701 | gzip >kernel && sed s/gzip/zstd/ vmlinuz.efi >zstd.efi");
    assert_refused("kernel", "once unpacked, is a cpio archive");
    assert_refused("zstd.efi", "not packed with gzip");
    ck_assert_int_eq(load("Image", "vmlinuz.efi", 8 * MIB), -1);
    assert_contains(err.message, "swapped");
    request.tables = BOOT_TABLES_ACPI;
    assert_refused("Image", "not ACPI");
}

void unit_add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, every_form_loads_the_same_bytes, 0, ARRAY_SIZE(forms));
    tcase_add_test(tests, the_tree_describes_the_largest_machine);
    tcase_add_test(tests, memory_must_hold_the_kernel_and_the_initrd);
    tcase_add_loop_test(tests, a_cut_file_is_called_truncated, 0, ARRAY_SIZE(forms));
    tcase_add_test(tests, without_an_efi_stub_the_entry_point_shows_a_cut);
    tcase_add_test(tests, gzip_data_is_checked_and_bounded);
    tcase_add_loop_test(tests, a_bad_header_is_refused, 0, ARRAY_SIZE(bad_headers));
    tcase_add_test(tests, other_files_are_named_for_what_they_are);
}
