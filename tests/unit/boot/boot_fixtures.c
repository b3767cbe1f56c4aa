#include "tests/unit/boot/boot_fixtures.h"

#include "base/io.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>

const char *put(const char *path, const void *bytes, size_t length)
{
    AUTO_CLOSE int fd = creat(path, 0600);

    ck_assert_int_eq(write_full(fd, bytes, length), 0);
    return path;
}

const char *output_of(const char *command)
{
    static char text[1 << 17];
    FILE *pipe = popen(command, "r"); // NOLINT(cert-env33-c): the commands are the tests' own

    text[fread(text, 1, sizeof(text) - 1, pipe)] = '\0';
    ck_assert_msg(pclose(pipe) == 0, "%s failed: %.2000s", command, text);
    return text;
}

uint8_t *map_ram(size_t size_bytes)
{
    void *ram = mmap(NULL, size_bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    ck_assert_ptr_ne(ram, MAP_FAILED);
    return ram;
}
