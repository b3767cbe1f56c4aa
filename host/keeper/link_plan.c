#include "host/keeper/link_plan.h"

#include "host/common/values.h"
#include "host/keeper/guest_files.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>

/*
 * Behind passt, a guest's address is its keeper's process ID in 100.64.0.0/10, which has just room
 * for those: so no two guests of a host have the same. passt answers ARP for every address, so the
 * prefix hides no real network. It takes the gateway's port 53 to the host's resolver.
 */
#define USER_NETWORK_V4 0x64400000U
#define USER_PREFIX_V4  "10"
#define USER_GATEWAY_V4 "100.64.0.1"
#define USER_NETWORK_V6 "fd74:6869:6d62::"
#define USER_GATEWAY_V6 "fe80::1"
/* The same for every passt, since a clone remembers it. */
#define PASST_MAC "02:74:68:69:6d:62"

static const char *user_gateways[] = {USER_GATEWAY_V4, USER_GATEWAY_V6};

enum link_kind link_kind_of(const struct settings *settings)
{
    if (!settings->net || strcmp(settings->net, "none") == 0)
        return LINK_NONE;
    return strcmp(settings->net, "user") == 0 ? LINK_USER : LINK_TAP;
}

static bool allows_public(const struct settings *settings)
{
    for (size_t i = 0; i < settings->allow.count; i++) {
        if (skip_prefix(settings->allow.items[i], "public"))
            return true;
    }
    return false;
}

static void plan_user_addresses(struct link_plan *link)
{
    uint32_t id = (uint32_t)getpid();
    struct in_addr v4 = {htonl(USER_NETWORK_V4 + id)};

    snprintf(link->address_texts[0], sizeof(link->address_texts[0]), "%s/" USER_PREFIX_V4,
             inet_ntoa(v4));
    snprintf(link->address_texts[1], sizeof(link->address_texts[1]), USER_NETWORK_V6 "%x:%x/64",
             id >> 16, id & 0xffff);
    for (size_t i = 0; i < ARRAY_SIZE(link->own_addresses); i++)
        link->own_addresses[i] = link->address_texts[i];
    link->addresses = (struct text_list){link->own_addresses, 2};
    link->gateways = (struct text_list){user_gateways, ARRAY_SIZE(user_gateways)};
}

static int plan_dns(struct link_plan *link, const struct settings *settings, struct error *err)
{
    link->dns = settings->dns;
    if (link->dns.count > 0 || !allows_public(settings))
        return 0;
    if (link->kind == LINK_USER) {
        link->dns = (struct text_list){user_gateways, 1};
        return 0;
    }
    resolvers_read(&link->resolvers);
    for (size_t i = 0; i < link->resolvers.count; i++)
        link->own_dns[i] = link->resolvers.addresses[i];
    link->dns = (struct text_list){link->own_dns, link->resolvers.count};
    if (link->dns.count == 0)
        return error_config(err, "the host has no name server that a guest on a tap can reach; "
                                 "name one with --dns");
    return 0;
}

int link_plan_make(struct link_plan *link, const struct settings *settings, enum link_kind kind,
                   struct error *err)
{
    uint8_t mac[5];

    link->kind = kind;
    if (kind == LINK_NONE)
        return 0;
    if (getrandom(mac, sizeof(mac), 0) != sizeof(mac))
        return error_host(err, "cannot get random bytes: %m");
    snprintf(link->mac, sizeof(link->mac), "02:%02x:%02x:%02x:%02x:%02x", mac[0], mac[1], mac[2],
             mac[3], mac[4]);

    link->addresses = settings->addresses;
    link->gateways = settings->gateways;
    if (kind == LINK_USER)
        plan_user_addresses(link);
    if (link->addresses.count == 0 && !settings->pod)
        return error_config(err, "a guest on a tap needs an address; add --address ADDRESS/BITS");
    if (plan_dns(link, settings, err) < 0)
        return -1;
    if (settings->allow.count + link->dns.count > SETTINGS_RULES_MAX)
        return error_config(err,
                            "allow: %zu rules, and %zu for name servers, are more than the limit "
                            "of %d; give fewer",
                            settings->allow.count, link->dns.count, SETTINGS_RULES_MAX);
    return 0;
}

static int without_prefix(const char *address)
{
    return (int)strcspn(address, "/");
}

void link_add_monitor_arguments(const struct link_plan *link, const struct settings *settings,
                                struct arguments *arguments)
{
    const struct text_list *rules = &settings->allow;

    arguments_add(arguments, "--net");
    if (link->kind == LINK_NONE) {
        /* Said aloud, or a snapshot whose manifest lies would bring a link of its choosing. */
        arguments_add(arguments, "none");
        return;
    }
    arguments_add(arguments, "%s,mac=%s%s",
                  link->kind == LINK_TAP ? settings->net : "passt=" MONITOR_PASST_SOCKET, link->mac,
                  settings->pod ? "" : ",filter");
    for (size_t i = 0; i < link->addresses.count; i++) {
        const char *address = link->addresses.items[i];
        arguments_extend(arguments, ",source=%.*s", without_prefix(address), address);
    }
    for (size_t i = 0; i < rules->count; i++)
        arguments_extend(arguments, ",allow=%s", rules->items[i]);
    for (size_t i = 0; i < link->dns.count; i++) {
        const char *server = link->dns.items[i];
        arguments_extend(arguments, strchr(server, ':') ? ",allow=[%s]:53" : ",allow=%s:53",
                         server);
    }
}

void link_add_identity(const struct link_plan *link, struct wire_buffer *request)
{
    if (link->kind == LINK_NONE)
        return;
    wire_add_text(request, "mac", link->mac);
    settings_add_list(request, "address", &link->addresses);
    settings_add_list(request, "gateway", &link->gateways);
    settings_add_list(request, "dns", &link->dns);
}

void link_add_passt_arguments(const struct link_plan *link, struct arguments *arguments)
{
    static const char *const fixed[] = {
        "passt",        "--foreground",  "--quiet",      "--no-map-gw", "--no-dhcp",
        "--no-dhcpv6",  "--no-ra",       "--mac-addr",   PASST_MAC,     "--netmask",
        USER_PREFIX_V4, "--dns-forward", USER_GATEWAY_V4};

    for (size_t i = 0; i < ARRAY_SIZE(fixed); i++)
        arguments_add(arguments, "%s", fixed[i]);
    for (size_t i = 0; i < link->addresses.count; i++) {
        const char *address = link->addresses.items[i];

        arguments_add_flag(arguments, "--gateway", link->gateways.items[i]);
        arguments_add(arguments, "--address=%.*s", without_prefix(address), address);
    }
}
