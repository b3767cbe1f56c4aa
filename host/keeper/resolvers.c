#include "host/keeper/resolvers.h"

#include "host/common/values.h"

#include <stdio.h>
#include <string.h>

static void read_file(const char *path, struct resolvers *resolvers)
{
    FILE *file = fopen(path, "re");
    struct error ignored;
    char line[256];

    if (!file)
        return;
    while (resolvers->count < RESOLVERS_MAX && fgets(line, sizeof(line), file)) {
        char *server = resolvers->addresses[resolvers->count];

        if (sscanf(line, "nameserver %45s", server) == 1 &&
            value_address(&(struct value){.text = server}, &ignored) == 0 &&
            !skip_prefix(server, "127.") && strcmp(server, "::1") != 0)
            resolvers->count++;
    }
    fclose(file);
}

void resolvers_read(struct resolvers *resolvers)
{
    /* Where the first names only a cache on loopback, the cache's owner lists the real ones. */
    static const char *const paths[] = {"/etc/resolv.conf", "/run/systemd/resolve/resolv.conf",
                                        "/run/NetworkManager/no-stub-resolv.conf"};

    resolvers->count = 0;
    for (size_t i = 0; i < ARRAY_SIZE(paths) && resolvers->count == 0; i++)
        read_file(paths[i], resolvers);
}
