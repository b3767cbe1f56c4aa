#include "tests/unit/boot/files.h"

#include "base/io.h"

#include <fcntl.h>
#include <stdio.h>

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
