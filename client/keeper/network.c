#include "client/keeper/network.h"

#include "base/unix_socket.h"
#include "client/common/spawn.h"
#include "client/keeper/keeper.h"

#include <arpa/inet.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/wait.h>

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

#define PASST_PATH MONITOR_DIRECTORY "/" MONITOR_PASST_SOCKET
#define PASST_FD   3
/* How long the monitor, which passt follows, may take to report its end. */
#define MONITOR_FIRST_MS 1000

static const char *user_gateways[] = {USER_GATEWAY_V4, USER_GATEWAY_V6};

void network_init(struct network *network)
{
    network->listener_fd = network->idle_fd = network->messages.fd = -1;
}

enum link_kind network_kind_of(const struct settings *settings)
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

static void plan_user_addresses(struct network *network)
{
    uint32_t id = (uint32_t)getpid();
    struct in_addr v4 = {htonl(USER_NETWORK_V4 + id)};

    snprintf(network->address_texts[0], sizeof(network->address_texts[0]), "%s/" USER_PREFIX_V4,
             inet_ntoa(v4));
    snprintf(network->address_texts[1], sizeof(network->address_texts[1]),
             USER_NETWORK_V6 "%x:%x/64", id >> 16, id & 0xffff);
    for (size_t i = 0; i < ARRAY_SIZE(network->own_addresses); i++)
        network->own_addresses[i] = network->address_texts[i];
    network->addresses = (struct text_list){network->own_addresses, 2};
    network->gateways = (struct text_list){user_gateways, ARRAY_SIZE(user_gateways)};
}

static int plan_dns(struct network *network, const struct settings *settings, struct error *err)
{
    network->dns = settings->dns;
    if (network->dns.count > 0 || !allows_public(settings))
        return 0;
    if (network->kind == LINK_USER) {
        network->dns = (struct text_list){user_gateways, 1};
        return 0;
    }
    resolvers_read(&network->resolvers);
    for (size_t i = 0; i < network->resolvers.count; i++)
        network->own_dns[i] = network->resolvers.addresses[i];
    network->dns = (struct text_list){network->own_dns, network->resolvers.count};
    if (network->dns.count == 0)
        return error_config(err, "the host has no name server that a guest on a tap can reach; "
                                 "name one with --dns");
    return 0;
}

int network_plan(struct keeper *keeper, enum link_kind kind, struct error *err)
{
    const struct settings *settings = &keeper->settings;
    struct network *network = &keeper->network;
    uint8_t mac[5];

    network->kind = kind;
    if (kind == LINK_NONE)
        return 0;
    if (getrandom(mac, sizeof(mac), 0) != sizeof(mac))
        return error_host(err, "cannot get random bytes: %m");
    snprintf(network->mac, sizeof(network->mac), "02:%02x:%02x:%02x:%02x:%02x", mac[0], mac[1],
             mac[2], mac[3], mac[4]);

    network->addresses = settings->addresses;
    network->gateways = settings->gateways;
    if (kind == LINK_USER)
        plan_user_addresses(network);
    if (network->addresses.count == 0)
        return error_config(err, "a guest on a tap needs an address; add --address ADDRESS/BITS");
    if (plan_dns(network, settings, err) < 0)
        return -1;
    if (settings->allow.count + network->dns.count > SETTINGS_RULES_MAX)
        return error_config(err,
                            "allow: %zu rules, and %zu for name servers, are more than the limit "
                            "of %d; give fewer",
                            settings->allow.count, network->dns.count, SETTINGS_RULES_MAX);
    return 0;
}

static int without_prefix(const char *address)
{
    return (int)strcspn(address, "/");
}

void network_add_arguments(const struct keeper *keeper, struct arguments *arguments)
{
    const struct network *network = &keeper->network;
    const struct text_list *rules = &keeper->settings.allow;

    arguments_add(arguments, "--net");
    if (network->kind == LINK_NONE) {
        /* Said aloud, or a snapshot whose manifest lies would bring a link of its choosing. */
        arguments_add(arguments, "none");
        return;
    }
    arguments_add(arguments, "%s,mac=%s,filter",
                  network->kind == LINK_TAP ? keeper->settings.net : "passt=" MONITOR_PASST_SOCKET,
                  network->mac);
    for (size_t i = 0; i < network->addresses.count; i++) {
        const char *address = network->addresses.items[i];
        arguments_extend(arguments, ",source=%.*s", without_prefix(address), address);
    }
    for (size_t i = 0; i < rules->count; i++)
        arguments_extend(arguments, ",allow=%s", rules->items[i]);
    for (size_t i = 0; i < network->dns.count; i++) {
        const char *server = network->dns.items[i];
        arguments_extend(arguments, strchr(server, ':') ? ",allow=[%s]:53" : ",allow=%s:53",
                         server);
    }
}

static void add_list(struct wire_buffer *request, const char *key, const struct text_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        wire_add_text(request, key, list->items[i]);
}

void network_add_identity(const struct network *network, struct wire_buffer *request)
{
    if (network->kind == LINK_NONE)
        return;
    wire_add_text(request, "mac", network->mac);
    add_list(request, "address", &network->addresses);
    add_list(request, "gateway", &network->gateways);
    add_list(request, "dns", &network->dns);
}

int network_listen(struct network *network, struct error *err)
{
    if (network->kind != LINK_USER)
        return 0;
    network->listener_fd = unix_listen(PASST_PATH, err);
    return network->listener_fd < 0 ? -1 : 0;
}

static int spawn_passt(struct network *network, int link_fd, struct error *err)
{
    AUTO_ARGUMENTS struct arguments arguments = {0};
    static const char *const fixed[] = {
        "passt",        "--foreground",  "--quiet",      "--no-map-gw", "--no-dhcp",
        "--no-dhcpv6",  "--no-ra",       "--mac-addr",   PASST_MAC,     "--netmask",
        USER_PREFIX_V4, "--dns-forward", USER_GATEWAY_V4};

    for (size_t i = 0; i < ARRAY_SIZE(fixed); i++)
        arguments_add(&arguments, "%s", fixed[i]);
    for (size_t i = 0; i < network->addresses.count; i++) {
        const char *address = network->addresses.items[i];

        arguments_add_flag(&arguments, "--gateway", network->gateways.items[i]);
        arguments_add(&arguments, "--address=%.*s", without_prefix(address), address);
    }
    arguments_add(&arguments, "--fd=%d", PASST_FD);
    if (arguments.failed)
        return error_memory(err);

    AUTO_CLOSE int messages_fd = tail_open(&network->messages, err);
    if (messages_fd < 0)
        return -1;
    pid_t pid = spawn_program(&(struct spawn){.argv = (const char *const *)arguments.items,
                                              .fds = (int[]){-1, -1, messages_fd, link_fd},
                                              .fd_count = PASST_FD + 1,
                                              .directory = "/",
                                              .faces_guest = true},
                              err);
    if (pid < 0)
        return errno == ENOENT ? error_host(err, "--net user needs passt; install its package")
                               : -1;
    network->passt_pid = pid;
    return 0;
}

int network_connect(struct keeper *keeper, struct error *err)
{
    struct network *network = &keeper->network;

    if (network->kind != LINK_USER)
        return 0;

    AUTO_CLOSE int link_fd = accept4(network->listener_fd, NULL, NULL, SOCK_CLOEXEC);
    close_fd(&network->listener_fd);
    if (link_fd < 0)
        return error_host(err, "the monitor did not connect its link: %m");
    if (network_kind_of(&keeper->settings) == LINK_USER)
        return spawn_passt(network, link_fd, err);
    network->idle_fd = take_fd(&link_fd);
    return 0;
}

void network_close(struct network *network)
{
    if (network->passt_pid > 0) {
        kill(network->passt_pid, SIGKILL);
        (void)TEMP_FAILURE_RETRY(waitpid(network->passt_pid, NULL, 0));
    }
    network->passt_pid = 0;
    close_fd(&network->listener_fd);
    close_fd(&network->idle_fd);
    close_fd(&network->messages.fd);
}

void network_read_messages(struct keeper *keeper)
{
    struct tail *messages = &keeper->network.messages;
    struct monitor *monitor = &keeper->monitor;
    uint64_t deadline_ns = deadline_after(MONITOR_FIRST_MS);
    char reason[256];

    tail_read(messages);
    if (messages->fd >= 0)
        return;
    while (!monitor->end.reason && !deadline_passed(deadline_ns) &&
           readable_by(monitor->events_fd, deadline_ns))
        monitor_read_events(keeper);
    if (monitor->end.reason)
        return;
    /* Without a system logger, passt complains of that after each line. */
    tail_find_line(messages, NULL, "to syslog", reason, sizeof(reason));
    keeper_end(keeper, THIMBLE_END_ERROR, "passt, which carries the guest's link, has ended%s%s",
               reason[0] ? ": " : "", reason);
}
