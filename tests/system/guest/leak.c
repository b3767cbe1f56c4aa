/*
 * leak FILE: a program with a slow leak. The start of FILE stands for its code, which it runs
 * through for ever. Once that no longer fits in memory, the leak all but stops, as a real one does.
 */
#include "base/util.h"

#include <err.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#define CODE_BYTES      (8 * MIB)
#define PAGE_BYTES      (4 * KIB)
#define FAST_LEAK_BYTES (512 * KIB)
/* A prime, so that a pass visits every page, and not in their order. */
#define STRIDE_PAGES 37
/* As many page faults as it takes to read all the code in. */
#define THRASHING_FAULTS 64

static long major_faults(void)
{
    struct rusage usage;

    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_majflt;
}

int main(int argc, char **argv)
{
    int fd = argc == 2 ? open(argv[1], O_RDONLY) : -1;
    const volatile char *code = mmap(NULL, CODE_BYTES, PROT_READ, MAP_PRIVATE, fd, 0);

    if (code == MAP_FAILED)
        err(1, "cannot map the file");
    for (;;) {
        long before = major_faults();

        for (uint64_t page = 0; page < CODE_BYTES / PAGE_BYTES; page++)
            (void)code[page * STRIDE_PAGES * PAGE_BYTES % CODE_BYTES];
        if (mmap(NULL, major_faults() - before > THRASHING_FAULTS ? PAGE_BYTES : FAST_LEAK_BYTES,
                 PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1,
                 0) == MAP_FAILED)
            err(1, "cannot leak");
    }
}
