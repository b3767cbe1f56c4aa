#include "tools/bench/stub_kernel.h"

#include "base/io.h"
#include "host/common/own_paths.h"
#include "tools/bench/arch/bench_arch.h"
#include "tools/bench/host_facts.h"

#include <elf.h>
#include <fcntl.h>

/* The lowest address at which the monitors load a kernel. */
#define LOAD_ADDRESS MIB

int stub_kernel_write(const char *directory, struct bench_kernel *kernel, struct error *err)
{
    const size_t code_bytes = architecture.stub_bytes;
    const struct {
        Elf64_Ehdr file;
        Elf64_Phdr segment;
    } headers = {
        {
            .e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
            .e_type = ET_EXEC,
            .e_machine = EM_X86_64,
            .e_version = EV_CURRENT,
            .e_entry = LOAD_ADDRESS,
            .e_phoff = sizeof(Elf64_Ehdr),
            .e_ehsize = sizeof(Elf64_Ehdr),
            .e_phentsize = sizeof(Elf64_Phdr),
            .e_phnum = 1,
        },
        {
            .p_type = PT_LOAD,
            .p_flags = PF_R | PF_X,
            .p_offset = sizeof(headers),
            .p_vaddr = LOAD_ADDRESS,
            .p_paddr = LOAD_ADDRESS,
            .p_filesz = code_bytes,
            .p_memsz = code_bytes,
        },
    };

    if (code_bytes == 0)
        return error_config(err, "first-instruction is only for x86-64; on this host, the phases "
                                 "of `thimble bench boot` have Thimble's figure");
    if (path_format(kernel->path, err, "%s/stub-kernel", directory) < 0)
        return -1;

    AUTO_CLOSE int fd = open(kernel->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 || write_full(fd, &headers, sizeof(headers)) < 0 ||
        write_full(fd, architecture.stub_code, code_bytes) < 0)
        return error_host(err, "cannot write %s: %m", kernel->path);
    return host_hash_file(kernel->path, kernel->sha256, err);
}
