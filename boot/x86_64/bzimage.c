/* Linux's Documentation/arch/x86/boot.rst gives the format. */
#include "boot/x86_64/kernel.h"
#include "boot/x86_64/layout.h"

#include <string.h>

#define SECTOR_BYTES          512
#define PARAGRAPH_BYTES       16
#define DEFAULT_SETUP_SECTORS 4
#define HEADER_OFFSET         offsetof(struct boot_params, hdr)
#define HEADER_END_BASE       0x202 /* The jump before it leads past the header. */
#define OLDEST_PROTOCOL       0x020c
#define ENTRY_64_OFFSET       0x200
#define VERSION_BYTES         128

static int look_for_marker(const struct boot_file *image, uint64_t setup_bytes,
                           struct kernel_plan *plan, struct error *err)
{
    char version[VERSION_BYTES + 1] = "";
    uint64_t offset = SECTOR_BYTES + (uint64_t)plan->header.kernel_version;

    if (plan->header.kernel_version == 0 || offset >= setup_bytes)
        return 0;
    if (image_read(image, offset, version, min_u64(VERSION_BYTES, setup_bytes - offset), err) < 0)
        return -1;
    version[strcspn(version, " ")] = '\0'; /* The builder's name follows the release. */
    plan->has_marker = strstr(version, KERNEL_MARKER) != NULL;
    return 0;
}

int kernel_plan_bzimage(const struct boot_file *image, struct kernel_plan *plan, struct error *err)
{
    const struct setup_header *header = &plan->header;
    size_t header_bytes = HEADER_END_BASE + image->head[HEADER_END_BASE - 1] - HEADER_OFFSET;

    *plan = (struct kernel_plan){.piece_count = 1};
    memcpy(&plan->header, image->head + HEADER_OFFSET, min_u64(header_bytes, sizeof(*header)));

    uint64_t setup_bytes =
        (uint64_t)((header->setup_sects ?: DEFAULT_SETUP_SECTORS) + 1) * SECTOR_BYTES;
    /* The size is in whole paragraphs, rounded up. */
    uint64_t least_bytes =
        max_u64((uint64_t)header->syssize * PARAGRAPH_BYTES, SECTOR_BYTES * 2UL) -
        (PARAGRAPH_BYTES - 1);
    if (image_require(image, setup_bytes, least_bytes, err) < 0)
        return -1;
    if (header->version < OLDEST_PROTOCOL || !(header->xloadflags & XLF_KERNEL_64))
        return image_refuse(image, "a bzImage that is 32-bit or older than Linux 3.8", KERNEL_CURE,
                            err);

    uint64_t file_bytes = image->size_bytes - setup_bytes;
    uint64_t memory_bytes = max_u64(file_bytes, header->init_size);
    if (header->pref_address < X86_KERNEL_LOWEST ||
        !range_fits(header->pref_address, memory_bytes, X86_HOLE_START))
        return image_refuse(image, "a bzImage that does not fit between 1 MiB and 3 GiB",
                            KERNEL_CURE, err);

    plan->pieces[0] = (struct kernel_piece){setup_bytes, file_bytes, GPA(header->pref_address)};
    plan->entry = GPA(header->pref_address + ENTRY_64_OFFSET);
    plan->end = GPA(header->pref_address + memory_bytes);
    return look_for_marker(image, setup_bytes, plan, err);
}
