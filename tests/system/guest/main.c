#include "tests/system/guest/probe.h"

#include <err.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

uint64_t parse_number(const char *text)
{
    char *end;
    uint64_t number = strtoull(text, &end, 10);
    if (end == text || *end)
        errx(2, "'%s' is not a number", text);
    return number;
}

int main(int argc, char **argv)
{
    if (getpid() == 1)
        init_run();
    if (argc == 3 && strcmp(argv[1], "echo") == 0)
        traffic_echo(argv[2]);
    if ((argc == 5 || argc == 6) && traffic_run(argv[1], argv + 2))
        return 0;
    errx(2, "usage: probe send|receive|exchange|answer ENDPOINT SEED BYTES [CONNECTIONS]\n"
            "              probe echo ENDPOINT");
}
