#include "boot/x86_64/kernel.h"
#include "boot/x86_64/layout.h"

#include <elf.h>
#include <string.h>

#define NOTES_BYTES 4096
/* An ELF kernel has no setup header; these are what every x86-64 Linux puts in one. */
#define CMDLINE_LIMIT_BYTES 2047
#define INITRD_HIGHEST      0x7fffffff

static const char *foreign_machine(const Elf64_Ehdr *header)
{
    if (header->e_machine == EM_AARCH64)
        return "an ELF file for arm64";
    if (header->e_machine == EM_RISCV)
        return "an ELF file for RISC-V";
    if (header->e_ident[EI_CLASS] == ELFCLASS32)
        return "a 32-bit ELF file";
    if (header->e_machine != EM_X86_64 || header->e_ident[EI_DATA] != ELFDATA2LSB)
        return "an ELF file for another architecture";
    return NULL;
}

static int check_header(const struct boot_file *image, const Elf64_Ehdr *header, struct error *err)
{
    const char *foreign = foreign_machine(header);

    if (image_require(image, 0, sizeof(*header), err) < 0)
        return -1;
    if (foreign)
        return image_refuse(image, foreign, KERNEL_CURE, err);
    if (header->e_type != ET_EXEC)
        return image_refuse(image, "a program or library, not a kernel", KERNEL_CURE, err);
    if (header->e_phentsize != sizeof(Elf64_Phdr) || header->e_phnum > KERNEL_PIECES_MAX)
        return image_refuse(image, "an ELF file with unusual program headers", KERNEL_CURE, err);
    /* The section headers come last, so they show a cut that spared the segments. */
    return image_require(image, header->e_shoff, (uint64_t)header->e_shnum * header->e_shentsize,
                         err);
}

/* The notes are a few hundred bytes; the version string could be anywhere in many megabytes. */
static int look_for_marker(const struct boot_file *image, const Elf64_Phdr *segment,
                           struct kernel_plan *plan, struct error *err)
{
    char notes[NOTES_BYTES];
    size_t length = min_u64(segment->p_filesz, sizeof(notes));

    if (image_read(image, segment->p_offset, notes, length, err) < 0)
        return -1;
    plan->has_marker |= memmem(notes, length, KERNEL_MARKER, strlen(KERNEL_MARKER)) != NULL;
    return 0;
}

static int add_piece(const struct boot_file *image, const Elf64_Phdr *segment,
                     struct kernel_plan *plan, struct error *err)
{
    if (image_require(image, segment->p_offset, segment->p_filesz, err) < 0)
        return -1;
    if (segment->p_filesz > segment->p_memsz || segment->p_paddr < plan->end.value ||
        !range_fits(segment->p_paddr, segment->p_memsz, X86_HOLE_START))
        return image_refuse(image,
                            "an ELF file whose segments are not in order from 1 MiB to 3 GiB",
                            KERNEL_CURE, err);
    plan->pieces[plan->piece_count++] =
        (struct kernel_piece){segment->p_offset, segment->p_filesz, GPA(segment->p_paddr)};
    plan->end = GPA(segment->p_paddr + segment->p_memsz);
    return 0;
}

static bool entry_is_loaded(const struct kernel_plan *plan)
{
    for (unsigned i = 0; i < plan->piece_count; i++)
        if (plan->entry.value - plan->pieces[i].address.value < plan->pieces[i].file_bytes)
            return true;
    return false;
}

int kernel_plan_elf(const struct boot_file *image, struct kernel_plan *plan, struct error *err)
{
    Elf64_Ehdr header;
    Elf64_Phdr segments[KERNEL_PIECES_MAX];

    memcpy(&header, image->head, sizeof(header));
    if (check_header(image, &header, err) < 0 ||
        image_read(image, header.e_phoff, segments, header.e_phnum * sizeof(*segments), err) < 0)
        return -1;

    *plan = (struct kernel_plan){
        .entry = GPA(header.e_entry),
        .end = GPA(X86_KERNEL_LOWEST),
        .header = {.boot_flag = 0xaa55,
                   .header = 0x53726448, /* "HdrS" */
                   .version = 0x020f,
                   .cmdline_size = CMDLINE_LIMIT_BYTES,
                   .initrd_addr_max = INITRD_HIGHEST},
    };
    for (const Elf64_Phdr *segment = segments; segment < segments + header.e_phnum; segment++) {
        if (segment->p_type == PT_INTERP || segment->p_type == PT_TLS)
            return image_refuse(image, "a program, not a kernel", KERNEL_CURE, err);
        if (segment->p_type == PT_NOTE && look_for_marker(image, segment, plan, err) < 0)
            return -1;
        if (segment->p_type == PT_LOAD && segment->p_memsz > 0 &&
            add_piece(image, segment, plan, err) < 0)
            return -1;
    }
    if (!entry_is_loaded(plan))
        return image_refuse(image, "an ELF file whose entry point is in no segment", KERNEL_CURE,
                            err);
    return 0;
}
