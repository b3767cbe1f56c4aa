#include "tests/system/guest/probe.h"

#include <err.h>
#include <fcntl.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <linux/fs.h>

/* BusyBox has no way to send a disk a write-zeroes request. */
static int zero_range(char **arguments)
{
    uint64_t range[2] = {parse_number(arguments[1]), parse_number(arguments[2])};
    if (ioctl(open(arguments[0], O_WRONLY), BLKZEROOUT, range) < 0)
        err(1, "zero %s", arguments[0]);
    return 0;
}

int main(int argc, char **argv)
{
    if (getpid() == 1)
        init_run();
    if (argc == 3 && strcmp(argv[1], "echo") == 0)
        traffic_echo(argv[2]);
    if (argc == 5 && strcmp(argv[1], "zero") == 0)
        return zero_range(argv + 2);
    if (argc == 5 && strcmp(argv[1], "endure") == 0)
        endure_run(argv[2], argv[3], argv[4]);
    if ((argc == 5 || argc == 6) && traffic_run(argv[1], argv + 2))
        return 0;
    errx(2,
         "usage: probe send|receive|give|take|exchange|answer ENDPOINT SEED BYTES [CONNECTIONS]\n"
         "              probe echo ENDPOINT\n"
         "              probe endure DISK TCP-ECHO VSOCK-ECHO\n"
         "              probe zero DISK OFFSET BYTES");
}
