/* Linux's Documentation/arch/arm64/booting.rst gives the format. */
#include "boot/arm64/kernel.h"

#include "boot/arm64/layout.h"

#include <string.h>

#define KERNEL_CURE      "give an arm64 Image or Image.gz"
#define KERNEL_MAX_BYTES GIB
#define FLAG_BIG_ENDIAN  BIT(0)

/* The instruction B, which jumps forward by as many instructions as its low bits say. */
#define BRANCH_FORWARD       0x14000000U
#define BRANCH_DISTANCE_MASK 0x01ffffffU

struct header {
    uint32_t code[2];
    uint64_t text_offset, image_size, flags, reserved[3];
    uint32_t magic, pe_offset;
};

/* Linux's drivers/firmware/efi/libstub/zboot-header.S. */
struct zboot_header {
    char magic[8];
    uint32_t payload_offset, payload_bytes, reserved[2];
    char compression[8];
};

/* Of Microsoft's PE format, which a kernel with an EFI stub also has. */
struct pe_header {
    char magic[4];
    uint16_t machine, section_count;
    uint32_t unused[3];
    uint16_t optional_header_bytes, flags;
};

struct pe_section {
    uint32_t before[4], file_bytes, file_offset, after[4];
};

static bool take_from_head(const struct boot_file *file, uint64_t offset, void *part, size_t length)
{
    if (!range_fits(offset, length, sizeof(file->head)))
        return false;
    memcpy(part, file->head + offset, length);
    return true;
}

/* The header does not give the file's length. What it points to tells the least that it can be. */
static int check_length(const struct boot_file *file, const struct header *header,
                        struct error *err)
{
    uint32_t branch = header->code[1];
    uint64_t entry = (branch & ~BRANCH_DISTANCE_MASK) == BRANCH_FORWARD
                         ? sizeof(branch) * (1 + (branch & BRANCH_DISTANCE_MASK))
                         : 0;
    struct pe_header pe;
    struct pe_section section;

    if (image_require(file, entry, sizeof(branch), err) < 0)
        return -1;
    if (!take_from_head(file, header->pe_offset, &pe, sizeof(pe)) ||
        memcmp(pe.magic, "PE\0", sizeof(pe.magic)) != 0)
        return 0;

    uint64_t at = header->pe_offset + sizeof(pe) + pe.optional_header_bytes;
    for (unsigned i = 0; i < pe.section_count; i++, at += sizeof(section))
        if (take_from_head(file, at, &section, sizeof(section)) &&
            image_require(file, section.file_offset, section.file_bytes, err) < 0)
            return -1;
    return 0;
}

static int unpack_head(struct kernel *kernel, struct error *err)
{
    struct boot_file *file = &kernel->file;
    struct zboot_header zboot = {.compression = "gzip"};

    if (file->format == IMAGE_ZBOOT)
        memcpy(&zboot, file->head, sizeof(zboot));
    if (strncmp(zboot.compression, "gzip", sizeof(zboot.compression)) != 0)
        return image_refuse(file, "an EFI kernel that is not packed with gzip",
                            "unpack its Image (unzboot does), and give that", err);

    memset(file->head, 0, sizeof(file->head));
    if (gzip_open(&kernel->gzip, file, zboot.payload_offset, err) < 0 ||
        gzip_read(&kernel->gzip, file->head, sizeof(file->head), err) < 0)
        return -1;
    image_identify(file);
    if (file->format != IMAGE_ARM64)
        return error_config(err, "kernel %s, once unpacked, is %s; " KERNEL_CURE, file->path,
                            file->description);
    return 0;
}

int kernel_open(struct kernel *kernel, const char *path, int fd, struct error *err)
{
    struct boot_file *file = &kernel->file;
    struct header header;

    if (image_open_kernel(file, path, fd, err) < 0)
        return -1;
    kernel->is_packed = file->format == IMAGE_GZIP || file->format == IMAGE_ZBOOT;
    if (kernel->is_packed && unpack_head(kernel, err) < 0)
        return -1;
    if (file->format == IMAGE_ELF)
        return image_refuse(file, "an ELF file, which only an x86-64 host boots",
                            KERNEL_CURE ", which a kernel's build leaves in arch/arm64/boot", err);
    if (file->format != IMAGE_ARM64)
        return image_refuse(file, file->description, KERNEL_CURE, err);

    memcpy(&header, file->head, sizeof(header));
    if (header.image_size == 0 || header.flags & FLAG_BIG_ENDIAN)
        return image_refuse(file, "an Image that is big-endian or older than Linux 3.17",
                            "give a newer, little-endian one", err);
    if (header.image_size < sizeof(file->head) || header.text_offset % sizeof(header.code[0]) ||
        !range_fits(header.text_offset, header.image_size, KERNEL_MAX_BYTES))
        return image_refuse(file, "an Image whose header is damaged, or that takes over 1 GiB",
                            IMAGE_CURE, err);
    kernel->entry = GPA(ARM64_KERNEL + header.text_offset);
    kernel->memory_bytes = header.image_size;
    return kernel->is_packed ? 0 : check_length(file, &header, err);
}

int kernel_read(struct kernel *kernel, uint8_t *target, struct error *err)
{
    const struct boot_file *file = &kernel->file;
    size_t head_bytes = sizeof(file->head);
    uint8_t surplus;

    /* What follows the Image in its file, such as a signature, is not needed. */
    if (!kernel->is_packed)
        return image_read(file, 0, target, min_u64(file->size_bytes, kernel->memory_bytes), err);

    memcpy(target, file->head, head_bytes);
    if (gzip_read(&kernel->gzip, target + head_bytes, kernel->memory_bytes - head_bytes, err) < 0)
        return -1;

    ssize_t count = gzip_read(&kernel->gzip, &surplus, sizeof(surplus), err);
    if (count > 0)
        return image_refuse(file, "longer, once unpacked, than its header says", IMAGE_CURE, err);
    return (int)count;
}

void kernel_close(struct kernel *kernel)
{
    gzip_close(&kernel->gzip);
}
