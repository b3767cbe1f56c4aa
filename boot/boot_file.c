#include "boot/boot_file.h"

#include "base/io.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#define MAGIC(offset, bytes) offset, bytes, sizeof(bytes) - 1

static const struct signature {
    size_t offset;
    const char *magic;
    size_t length;
    enum image_format format;
    const char *description;
} signatures[] = {
    {MAGIC(0, "\177ELF"), IMAGE_ELF, "an ELF file"},
    {MAGIC(0x202, "HdrS"), IMAGE_BZIMAGE, "an x86 bzImage kernel"},
    {MAGIC(0x38, "ARM\x64"), IMAGE_ARM64, "an arm64 kernel"},
    {MAGIC(0x38, "RSC\x05"), IMAGE_OTHER, "a RISC-V kernel"},
    {MAGIC(0x24, "\x18\x28\x6f\x01"), IMAGE_OTHER, "a 32-bit Arm kernel"},
    {MAGIC(0, "MZ\0\0zimg"), IMAGE_ZBOOT, "a packed EFI kernel, such as an arm64 vmlinuz.efi"},
    {MAGIC(0, "MZ"), IMAGE_OTHER, "an EFI program"},
    {MAGIC(0, "07070"), IMAGE_OTHER, "a cpio archive, such as an initrd"},
    {MAGIC(0, "\x1f\x8b"), IMAGE_GZIP, "gzip data, such as an initrd or an arm64 Image.gz"},
    {MAGIC(0, "\x28\xb5\x2f\xfd"), IMAGE_OTHER, "zstd data, such as an initrd"},
    {MAGIC(0, "\3757zXZ"), IMAGE_OTHER, "xz data, such as an initrd"},
    {MAGIC(0, "\x02\x21\x4c\x18"), IMAGE_OTHER, "lz4 data, such as an initrd"},
    {MAGIC(0, "hsqs"), IMAGE_OTHER, "a squashfs disk image"},
    {MAGIC(0, "QFI\xfb"), IMAGE_OTHER, "a qcow2 disk image"},
    {MAGIC(0x438, "\x53\xef"), IMAGE_OTHER, "an ext4 disk image"},
};

void image_identify(struct boot_file *image)
{
    image->format = IMAGE_OTHER;
    image->description = image->size_bytes == 0 ? "empty" : "in no known format";
    for (size_t i = 0; i < ARRAY_SIZE(signatures); i++) {
        const struct signature *signature = &signatures[i];

        if (memcmp(image->head + signature->offset, signature->magic, signature->length) == 0) {
            image->format = signature->format;
            image->description = signature->description;
            return;
        }
    }
}

static int image_open(struct boot_file *image, const char *role, const char *path, int fd,
                      struct error *err)
{
    struct stat info;

    *image = (struct boot_file){role, path, fd};
    if (fstat(fd, &info) < 0)
        return error_config(err, "cannot read %s %s: %m", role, path);
    if (!S_ISREG(info.st_mode))
        return image_refuse(image, "not a regular file", "name a file", err);
    image->size_bytes = (uint64_t)info.st_size;
    if (image_read(image, 0, image->head, min_u64(image->size_bytes, IMAGE_HEAD_BYTES), err) < 0)
        return -1;
    image_identify(image);
    return 0;
}

int image_open_kernel(struct boot_file *image, const char *path, int fd, struct error *err)
{
    return image_open(image, "kernel", path, fd, err);
}

int image_open_initrd(struct boot_file *image, const char *path, int fd, struct error *err)
{
    if (image_open(image, "initrd", path, fd, err) < 0)
        return -1;
    if (image->format != IMAGE_OTHER && image->format != IMAGE_GZIP)
        return image_refuse(image, image->description,
                            "give a cpio archive (are the kernel and the initrd swapped?)", err);
    return 0;
}

int image_require(const struct boot_file *image, uint64_t offset, uint64_t length,
                  struct error *err)
{
    if (range_fits(offset, length, image->size_bytes))
        return 0;
    return error_config(err,
                        "%s %s is truncated: it is %s of %" PRIu64 " bytes that refers to %" PRIu64
                        " bytes at offset %" PRIu64 "; " IMAGE_CURE,
                        image->role, image->path, image->description, image->size_bytes, length,
                        offset);
}

int image_read(const struct boot_file *image, uint64_t offset, void *buffer, size_t length,
               struct error *err)
{
    if (image_require(image, offset, length, err) < 0)
        return -1;

    ssize_t count = pread_full(image->fd, buffer, length, offset);
    if (count < 0)
        return error_host(err, "cannot read %s %s: %m", image->role, image->path);
    if ((size_t)count != length)
        return image_refuse(image, "shrinking as it is read", "let its writer finish", err);
    return 0;
}

int image_read_to_guest(const struct boot_file *image, uint64_t offset, uint64_t length,
                        const struct guest_memory *memory, gpa_t address, struct error *err)
{
    void *target = guest_memory_at(memory, address, length);

    if (!target)
        return image_refuse(image, "larger than its place in memory", "add memory", err);
    return image_read(image, offset, target, length, err);
}

int image_check_room(const struct guest_memory *memory, uint64_t needed_bytes, uint64_t limit_bytes,
                     bool has_initrd, struct error *err)
{
    if (has_initrd && needed_bytes > limit_bytes)
        return error_config(err,
                            "the kernel and the initrd take %" PRIu64 " MiB and must lie in the "
                            "first %" PRIu64 " MiB; move the initrd's files to a disk",
                            align_up(needed_bytes, MIB) / MIB, limit_bytes / MIB);
    if (needed_bytes > memory->size_bytes)
        return error_config(err,
                            "loading the kernel%s needs %" PRIu64 " MiB of memory and the guest "
                            "has %" PRIu64 " MiB; give it that and room to run (--memory)",
                            has_initrd ? " and the initrd" : "", align_up(needed_bytes, MIB) / MIB,
                            memory->size_bytes / MIB);
    return 0;
}

int image_refuse(const struct boot_file *image, const char *what, const char *cure,
                 struct error *err)
{
    return error_config(err, "%s %s is %s; %s", image->role, image->path, what, cure);
}
