/*
 * stream send|receive ENDPOINT MEBIBYTES: moves that much over one of the probe's endpoints, and
 * prints the MiB a second. The probe's own streams would measure its checking of every byte.
 */
#include "tests/bench/io/pump.h"
#include "tests/system/guest/probe.h"

#include <err.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv)
{
    if (argc != 4 || (strcmp(argv[1], "send") != 0 && strcmp(argv[1], "receive") != 0))
        errx(2, "usage: stream send|receive ENDPOINT MEBIBYTES");

    struct endpoint endpoint = endpoint_parse(argv[2], strcmp(argv[1], "send") == 0);
    uint64_t size_mib = parse_number(argv[3]);
    int fd = endpoint_open(&endpoint);
    uint64_t start_ns = monotonic_ns();

    if (endpoint.writing)
        pump_send(fd, size_mib * MIB, NEVER_NS);
    /* A sender waits here for the receiver's close. Not every peer passes on a half-close. */
    if (pump_receive(fd, size_mib * MIB) != (endpoint.writing ? 0 : size_mib * MIB))
        errx(1, "the stream has the wrong length");
    printf("%.0f\n", (double)(size_mib * NS_PER_S) / (double)(monotonic_ns() - start_ns));
    return 0;
}
