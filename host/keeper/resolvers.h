/* The host's name servers, as far as a guest on a tap could reach them. */
#pragma once

#include <netinet/in.h>
#include <stddef.h>

#define RESOLVERS_MAX 3

struct resolvers {
    char addresses[RESOLVERS_MAX][INET6_ADDRSTRLEN];
    size_t count;
};

void resolvers_read(struct resolvers *resolvers);
