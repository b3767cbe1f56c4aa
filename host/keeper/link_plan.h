/* A guest's link: its kind, its identity, and the flags that tell the monitor and passt of them. */
#pragma once

#include "host/common/settings.h"
#include "host/keeper/argument_list.h"
#include "host/keeper/resolvers.h"

enum link_kind {
    LINK_NONE,
    LINK_USER,
    LINK_TAP,
};

struct link_plan {
    enum link_kind kind;
    char mac[sizeof("02:00:00:00:00:00")];
    struct text_list addresses, gateways, dns; /* Of the settings, or of the storage below. */

    const char *own_addresses[2], *own_dns[RESOLVERS_MAX];
    char address_texts[2][INET6_ADDRSTRLEN + sizeof("/128")];
    struct resolvers resolvers;
};

enum link_kind link_kind_of(const struct settings *settings);

/* Chooses the guest's addresses, once. */
int link_plan_make(struct link_plan *link, const struct settings *settings, enum link_kind kind,
                   struct error *err);

void link_add_monitor_arguments(const struct link_plan *link, const struct settings *settings,
                                struct arguments *arguments);
void link_add_passt_arguments(const struct link_plan *link, struct arguments *arguments);
void link_add_identity(const struct link_plan *link, struct wire_buffer *request);
