/*
 * visits ask|answer ENDPOINT COUNT: that many connections over one of the probe's endpoints, one
 * after another, each with one small round trip. Prints the mean milliseconds of one.
 */
#include "base/io.h"
#include "tests/system/guest/probe.h"

#include <err.h>
#include <stdio.h>
#include <string.h>

#define MESSAGE_BYTES 64

static void visit(const struct endpoint *endpoint, bool asks)
{
    AUTO_CLOSE int fd = endpoint_open(endpoint);
    char message[MESSAGE_BYTES] = {0};

    if ((asks && write_full(fd, message, sizeof(message)) < 0) ||
        read_full(fd, message, sizeof(message)) != sizeof(message) ||
        (!asks && write_full(fd, message, sizeof(message)) < 0))
        errx(1, "a round trip failed");
}

int main(int argc, char **argv)
{
    if (argc != 4 || (strcmp(argv[1], "ask") != 0 && strcmp(argv[1], "answer") != 0))
        errx(2, "usage: visits ask|answer ENDPOINT COUNT");

    struct endpoint endpoint = endpoint_parse(argv[2], true);
    uint64_t count = parse_number(argv[3]), start_ns = monotonic_ns();

    for (uint64_t i = 0; i < count; i++)
        visit(&endpoint, strcmp(argv[1], "ask") == 0);
    printf("%.3f\n", (double)(monotonic_ns() - start_ns) / (double)(count * NS_PER_MS));
    return 0;
}
