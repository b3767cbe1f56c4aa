/* A guest's link: its identity, the rules of its filter, and passt. */
#pragma once

#include "client/common/settings.h"
#include "client/keeper/arguments.h"
#include "client/keeper/resolvers.h"
#include "client/keeper/tail.h"

#include <netinet/in.h>

struct keeper;

enum link_kind {
    LINK_NONE,
    LINK_USER,
    LINK_TAP,
};

struct network {
    enum link_kind kind;
    char mac[sizeof("02:00:00:00:00:00")];
    struct text_list addresses, gateways, dns; /* Of the settings, or of the storage below. */

    const char *own_addresses[2], *own_dns[RESOLVERS_MAX];
    char address_texts[2][INET6_ADDRSTRLEN + sizeof("/128")];
    struct resolvers resolvers;

    int listener_fd; /* Where the monitor connects for passt. */
    int idle_fd;     /* That connection, in a clone that was given no link. */
    pid_t passt_pid;
    struct tail messages;
};

void network_init(struct network *network);
enum link_kind network_kind_of(const struct settings *settings);

/* Chooses the guest's addresses, once. */
int network_plan(struct keeper *keeper, enum link_kind kind, struct error *err);
void network_add_arguments(const struct keeper *keeper, struct arguments *arguments);
void network_add_identity(const struct network *network, struct wire_buffer *request);

/* Before each start of the monitor, after it, and after its end. */
int network_listen(struct network *network, struct error *err);
int network_connect(struct keeper *keeper, struct error *err);
void network_close(struct network *network);

/* Ends the guest if passt has ended. */
void network_read_messages(struct keeper *keeper);
