#include "guest/init/network.h"

#include "guest/init/system.h"
#include "protocol/hex.h"
#include "protocol/netlink.h"

#include <arpa/inet.h>
#include <limits.h>
#include <net/if.h>
#include <string.h>
#include <sys/socket.h>

#include <linux/if_ether.h>
#include <linux/rtnetlink.h>

#define INTERFACE      "eth0"
#define IPV6_SETTINGS  "sys/net/ipv6/conf/" INTERFACE
#define LOOPBACK_INDEX 1
#define ADDRESSES_MAX  8

struct link_address {
    uint8_t family;
    uint8_t size_bytes;
    uint8_t prefix_bits;
    uint8_t bytes[sizeof(struct in6_addr)];
};

/* Every guest has these. The last stands for its name while eth0 has no address. */
static const struct link_address loopback_addresses[] = {
    {AF_INET, sizeof(struct in_addr), .bytes = {127, 0, 0, 1}},
    {AF_INET6, sizeof(struct in6_addr), .bytes = {[sizeof(struct in6_addr) - 1] = 1}},
    {AF_INET, sizeof(struct in_addr), .bytes = {127, 0, 1, 1}},
};

struct link {
    int netlink;
    unsigned index;
};

/* What the last call gave the interface, for the next to take away. */
static struct {
    struct link_address addresses[ADDRESSES_MAX];
    unsigned count;
} assigned;

static int set_link_state(const struct link *link, bool is_up)
{
    struct ifinfomsg fixed = {
        .ifi_index = (int)link->index, .ifi_flags = is_up ? IFF_UP : 0, .ifi_change = IFF_UP};
    struct netlink_message message = netlink_begin(RTM_SETLINK, 0, &fixed, sizeof(fixed));

    return netlink_transact(link->netlink, &message);
}

static int set_mac(const struct link *link, const char *text, struct error *err)
{
    struct ifinfomsg fixed = {.ifi_index = (int)link->index};
    struct netlink_message message = netlink_begin(RTM_SETLINK, 0, &fixed, sizeof(fixed));
    uint8_t mac[ETH_ALEN];

    if (!hex_parse(text, ':', mac, sizeof(mac)))
        return error_config(err, "\"%s\" is not a MAC address", text);
    netlink_add(&message, IFLA_ADDRESS, mac, sizeof(mac));
    return netlink_transact(link->netlink, &message) < 0
               ? error_host(err, "cannot set the MAC %s: %m", text)
               : 0;
}

static int parse_address(const char *text, struct link_address *address, struct error *err)
{
    AUTO_FREE char *host = strndup(text, strcspn(text, "/"));
    const char *slash = strchr(text, '/');
    bool is_ipv6 = strchr(text, ':');

    address->family = is_ipv6 ? AF_INET6 : AF_INET;
    address->size_bytes = is_ipv6 ? sizeof(struct in6_addr) : sizeof(struct in_addr);
    unsigned long all_bits = (unsigned long)address->size_bytes * CHAR_BIT;
    unsigned long prefix_bits = slash ? strtoul(slash + 1, NULL, 10) : all_bits;
    if (!host || inet_pton(address->family, host, address->bytes) != 1 || prefix_bits > all_bits)
        return error_config(err, "\"%s\" is not an IP address", text);
    address->prefix_bits = (uint8_t)prefix_bits;
    return 0;
}

static int change_address(const struct link *link, uint16_t type,
                          const struct link_address *address)
{
    struct ifaddrmsg fixed = {.ifa_family = address->family,
                              .ifa_prefixlen = address->prefix_bits,
                              .ifa_flags = IFA_F_NODAD,
                              .ifa_index = link->index};
    uint16_t flags = type == RTM_NEWADDR ? NLM_F_CREATE | NLM_F_REPLACE : 0;
    struct netlink_message message = netlink_begin(type, flags, &fixed, sizeof(fixed));

    netlink_add(&message, IFA_LOCAL, address->bytes, address->size_bytes);
    return netlink_transact(link->netlink, &message);
}

/* "On link", so that the gateway need not lie in the guest's prefix. */
static int add_default_route(const struct link *link, const struct link_address *gateway)
{
    struct rtmsg fixed = {.rtm_family = gateway->family,
                          .rtm_table = RT_TABLE_MAIN,
                          .rtm_protocol = RTPROT_STATIC,
                          .rtm_type = RTN_UNICAST,
                          .rtm_flags = RTNH_F_ONLINK};
    struct netlink_message message =
        netlink_begin(RTM_NEWROUTE, NLM_F_CREATE | NLM_F_REPLACE, &fixed, sizeof(fixed));

    netlink_add(&message, RTA_GATEWAY, gateway->bytes, gateway->size_bytes);
    netlink_add(&message, RTA_OIF, &link->index, sizeof(link->index));
    return netlink_transact(link->netlink, &message);
}

/* Going down also forgets the routes, the neighbours and the address made from the old MAC. */
static void clear_link(const struct link *link)
{
    while (assigned.count > 0)
        change_address(link, RTM_DELADDR, &assigned.addresses[--assigned.count]);
    set_link_state(link, false);
    system_write(system_fd(SYSTEM_PROC), IPV6_SETTINGS "/accept_dad", "0");
    system_write(system_fd(SYSTEM_PROC), IPV6_SETTINGS "/accept_ra", "0");
}

static int assign_addresses(const struct link *link, const struct frame *request, struct error *err)
{
    struct link_address address;

    if (set_link_state(link, true) < 0)
        return error_host(err, "cannot bring " INTERFACE " up: %m");
    for (const char *text = NULL; (text = frame_next(request, "address", text));) {
        if (assigned.count == ADDRESSES_MAX)
            return error_config(err, "a guest may have %d addresses at most", ADDRESSES_MAX);
        if (parse_address(text, &address, err) < 0)
            return -1;
        if (change_address(link, RTM_NEWADDR, &address) < 0)
            return error_host(err, "cannot give the guest the address %s: %m", text);
        assigned.addresses[assigned.count++] = address;
    }
    for (const char *text = NULL; (text = frame_next(request, "gateway", text));) {
        if (parse_address(text, &address, err) < 0)
            return -1;
        if (add_default_route(link, &address) < 0)
            return error_host(err, "cannot route the guest through %s: %m", text);
    }
    return 0;
}

static int open_netlink(void)
{
    return socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
}

int network_start_loopback(struct error *err)
{
    AUTO_CLOSE int netlink = open_netlink();

    if (netlink < 0 || set_link_state(&(struct link){netlink, LOOPBACK_INDEX}, true) < 0)
        return error_host(err, "cannot bring the guest's loopback up: %m");
    return 0;
}

int network_configure(const struct frame *request, struct error *err)
{
    const char *mac = frame_text(request, "mac");
    bool has_addresses = frame_text(request, "address");

    if (!mac && !has_addresses)
        return 0;
    AUTO_CLOSE int netlink = open_netlink();
    struct link link = {netlink, if_nametoindex(INTERFACE)};
    if (netlink < 0 || link.index == 0)
        return error_config(err, "the guest has no network interface to configure");
    if (has_addresses)
        clear_link(&link);
    if (mac && set_mac(&link, mac, err) < 0)
        return -1;
    return has_addresses ? assign_addresses(&link, request, err) : 0;
}

void network_name_address(char text[INET6_ADDRSTRLEN])
{
    const struct link_address *address = &loopback_addresses[ARRAY_SIZE(loopback_addresses) - 1];

    if (assigned.count > 0)
        address = &assigned.addresses[0];
    inet_ntop(address->family, address->bytes, text, INET6_ADDRSTRLEN);
}

bool network_own_address(unsigned index, uint16_t port, union socket_address *result)
{
    const unsigned loopback_count = ARRAY_SIZE(loopback_addresses);

    if (index >= loopback_count + assigned.count)
        return false;

    const struct link_address *address = index < loopback_count
                                             ? &loopback_addresses[index]
                                             : &assigned.addresses[index - loopback_count];
    memset(result, 0, sizeof(*result));
    result->any.sa_family = address->family;
    if (address->family == AF_INET) {
        result->ipv4.sin_port = htons(port);
        memcpy(&result->ipv4.sin_addr, address->bytes, address->size_bytes);
    } else {
        result->ipv6.sin6_port = htons(port);
        memcpy(&result->ipv6.sin6_addr, address->bytes, address->size_bytes);
    }
    return true;
}
