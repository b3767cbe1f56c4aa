#include "guest/init/intercept.h"

#include "protocol/netlink.h"

#include <string.h>
#include <sys/uio.h>

#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/rtnetlink.h>

#define TABLE          "thimble"
#define CHAIN          "outgoing"
#define CHAIN_PRIORITY (-150)
#define ROUTE_METRIC   1000000
#define LOOPBACK_INDEX 1
#define DNS_PORT       53
#define PORT_BYTES     2U
#define BACKLOG        4096

struct ip_family {
    uint8_t number, netfilter_number, address_bytes;
    uint8_t source_offset; /* In the header. The destination follows. */
    uint8_t control_protocol;
    int level, transparent_option;
    uint8_t own[sizeof(struct in6_addr)]; /* But for its last 16 bits. */
};

static const struct ip_family families[] = {
    {AF_INET, NFPROTO_IPV4, 4, 12, IPPROTO_ICMP, SOL_IP, IP_TRANSPARENT, {198, 19}},
    {AF_INET6,
     NFPROTO_IPV6,
     16,
     8,
     IPPROTO_ICMPV6,
     SOL_IPV6,
     IPV6_TRANSPARENT,
     {0xfd, 0x74, 0x68, 0x69, 0x6d, 0x62, 0xff, 0xff}},
};

static int add_route(const struct ip_family *family)
{
    AUTO_CLOSE int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    struct ifaddrmsg own = {family->number, (uint8_t)(family->address_bytes * 8), IFA_F_NODAD,
                            .ifa_index = LOOPBACK_INDEX};
    struct rtmsg all = {family->number, .rtm_table = RT_TABLE_MAIN, RTPROT_STATIC, RT_SCOPE_HOST,
                        RTN_LOCAL};
    struct netlink_message address = netlink_begin(RTM_NEWADDR, NLM_F_CREATE, &own, sizeof(own));
    struct netlink_message route = netlink_begin(RTM_NEWROUTE, NLM_F_CREATE, &all, sizeof(all));

    netlink_add(&address, IFA_LOCAL, family->own, family->address_bytes);
    netlink_add(&route, RTA_OIF, &(uint32_t){LOOPBACK_INDEX}, sizeof(uint32_t));
    netlink_add(&route, RTA_PRIORITY, &(uint32_t){ROUTE_METRIC}, sizeof(uint32_t));
    netlink_add(&route, RTA_PREFSRC, family->own, family->address_bytes);
    return netlink_transact(fd, &address) < 0 ? -1 : netlink_transact(fd, &route);
}

/* Sets *port, in the network's byte order. */
static int open_transparent(const struct ip_family *family, int type, uint16_t *port)
{
    AUTO_CLOSE int fd = socket(family->number, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    union socket_address address;
    socklen_t length = sizeof(address);

    memset(&address, 0, sizeof(address));
    address.any.sa_family = family->number;
    if (fd < 0 ||
        (family->number == AF_INET6 &&
         setsockopt(fd, SOL_IPV6, IPV6_V6ONLY, &(int){1}, sizeof(int)) < 0) ||
        setsockopt(fd, family->level, family->transparent_option, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, &address.any, length) < 0 || (type == SOCK_STREAM && listen(fd, BACKLOG) < 0) ||
        getsockname(fd, &address.any, &length) < 0)
        return -1;
    *port = address.ipv4.sin_port; /* Both families have it there. */
    return take_fd(&fd);
}

static void add_number(struct netlink_message *message, uint16_t type, uint32_t value)
{
    netlink_add(message, type, &(uint32_t){htonl(value)}, sizeof(value));
}

static void add_text(struct netlink_message *message, uint16_t type, const char *text)
{
    netlink_add(message, type, text, strlen(text) + 1);
}

static void add_value(struct netlink_message *message, uint16_t type, const void *bytes,
                      size_t length)
{
    size_t nest = netlink_open_nest(message, type);

    netlink_add(message, NFTA_DATA_VALUE, bytes, length);
    netlink_close_nest(message, nest);
}

/* A rule being built. Each expression ends where the next begins. */
struct nft_rule {
    struct netlink_message message;
    size_t list, element, data;
};

static void end_expression(struct nft_rule *rule)
{
    if (rule->element) {
        netlink_close_nest(&rule->message, rule->data);
        netlink_close_nest(&rule->message, rule->element);
    }
}

static struct netlink_message *begin_expression(struct nft_rule *rule, const char *name)
{
    end_expression(rule);
    rule->element = netlink_open_nest(&rule->message, NFTA_LIST_ELEM);
    add_text(&rule->message, NFTA_EXPR_NAME, name);
    rule->data = netlink_open_nest(&rule->message, NFTA_EXPR_DATA);
    return &rule->message;
}

static void compare(struct nft_rule *rule, enum nft_cmp_ops how, const void *bytes, size_t length)
{
    struct netlink_message *message = begin_expression(rule, "cmp");

    add_number(message, NFTA_CMP_SREG, NFT_REG_1);
    add_number(message, NFTA_CMP_OP, how);
    add_value(message, NFTA_CMP_DATA, bytes, length);
}

static void match_meta(struct nft_rule *rule, enum nft_meta_keys key, uint8_t value)
{
    struct netlink_message *message = begin_expression(rule, "meta");

    add_number(message, NFTA_META_DREG, NFT_REG_1);
    add_number(message, NFTA_META_KEY, key);
    compare(rule, NFT_CMP_EQ, &value, sizeof(value));
}

struct packet_field {
    enum nft_payload_bases base;
    uint32_t offset, length;
};

/* `kind` is NFTA_PAYLOAD_DREG to load the field, and NFTA_PAYLOAD_SREG to store it. */
static void move(struct nft_rule *rule, struct packet_field field, uint16_t kind,
                 enum nft_registers place)
{
    struct netlink_message *message = begin_expression(rule, "payload");

    add_number(message, kind, place);
    add_number(message, NFTA_PAYLOAD_BASE, field.base);
    add_number(message, NFTA_PAYLOAD_OFFSET, field.offset);
    add_number(message, NFTA_PAYLOAD_LEN, field.length);
}

static void match(struct nft_rule *rule, struct packet_field field, enum nft_cmp_ops how,
                  const void *bytes)
{
    move(rule, field, NFTA_PAYLOAD_DREG, NFT_REG_1);
    compare(rule, how, bytes, field.length);
}

enum packet_end {
    SOURCE,
    DESTINATION,
};

static struct packet_field address_at(const struct ip_family *family, enum packet_end end)
{
    return (struct packet_field){NFT_PAYLOAD_NETWORK_HEADER,
                                 family->source_offset + end * family->address_bytes,
                                 family->address_bytes};
}

static struct packet_field port_at(enum packet_end end)
{
    return (struct packet_field){NFT_PAYLOAD_TRANSPORT_HEADER, end * PORT_BYTES, PORT_BYTES};
}

/* Of one end's address, and the other's port. */
static void exchange(struct nft_rule *rule, const struct ip_family *family, enum packet_end end)
{
    struct packet_field bits = address_at(family, end), port = port_at(!end);

    bits.offset += bits.length - PORT_BYTES;
    bits.length = PORT_BYTES;
    move(rule, bits, NFTA_PAYLOAD_DREG, NFT_REG_1);
    move(rule, port, NFTA_PAYLOAD_DREG, NFT_REG_2);
    move(rule, bits, NFTA_PAYLOAD_SREG, NFT_REG_2);
    move(rule, port, NFTA_PAYLOAD_SREG, NFT_REG_1);
}

static void hand_over(struct nft_rule *rule, const struct ip_family *family, uint16_t port)
{
    add_number(begin_expression(rule, "immediate"), NFTA_IMMEDIATE_DREG, NFT_REG_1);
    add_value(&rule->message, NFTA_IMMEDIATE_DATA, &port, sizeof(port));
    add_number(begin_expression(rule, "tproxy"), NFTA_TPROXY_FAMILY, family->netfilter_number);
    add_number(&rule->message, NFTA_TPROXY_REG_PORT, NFT_REG_1);
}

static void drop(struct nft_rule *rule)
{
    struct netlink_message *message = begin_expression(rule, "immediate");

    add_number(message, NFTA_IMMEDIATE_DREG, NFT_REG_VERDICT);
    size_t data = netlink_open_nest(message, NFTA_IMMEDIATE_DATA);
    size_t verdict = netlink_open_nest(message, NFTA_DATA_VERDICT);
    add_number(message, NFTA_VERDICT_CODE, NF_DROP);
    netlink_close_nest(message, verdict);
    netlink_close_nest(message, data);
}

static struct netlink_message begin_change(enum nf_tables_msg_types type)
{
    struct nfgenmsg inet = {NFPROTO_INET};

    return netlink_begin(NFNL_SUBSYS_NFTABLES << 8 | type, NLM_F_CREATE, &inet, sizeof(inet));
}

static int commit(int fd, struct netlink_message *change)
{
    struct {
        struct nlmsghdr header;
        struct nfgenmsg fixed;
    } begin = {{sizeof(begin), NFNL_MSG_BATCH_BEGIN, NLM_F_REQUEST},
               {.res_id = htons(NFNL_SUBSYS_NFTABLES)}},
      end = begin;
    struct iovec batch[] = {
        {&begin, sizeof(begin)}, {change, change->header.nlmsg_len}, {&end, sizeof(end)}};

    end.header.nlmsg_type = NFNL_MSG_BATCH_END;
    return writev(fd, batch, ARRAY_SIZE(batch)) < 0 ? -1 : netlink_await(fd);
}

static struct nft_rule begin_rule(const struct ip_family *family, uint8_t protocol)
{
    struct nft_rule rule = {begin_change(NFT_MSG_NEWRULE)};

    add_text(&rule.message, NFTA_RULE_TABLE, TABLE);
    add_text(&rule.message, NFTA_RULE_CHAIN, CHAIN);
    rule.list = netlink_open_nest(&rule.message, NFTA_RULE_EXPRESSIONS);
    match_meta(&rule, NFT_META_NFPROTO, family->netfilter_number);
    match_meta(&rule, NFT_META_L4PROTO, protocol);
    return rule;
}

static struct nft_rule begin_outward_rule(const struct ip_family *family, uint8_t protocol)
{
    struct nft_rule rule = begin_rule(family, protocol);

    match(&rule, address_at(family, SOURCE), NFT_CMP_EQ, family->own);
    match(&rule, address_at(family, DESTINATION), NFT_CMP_NEQ, family->own);
    return rule;
}

static int commit_rule(int fd, struct nft_rule *rule)
{
    end_expression(rule);
    netlink_close_nest(&rule->message, rule->list);
    return commit(fd, &rule->message);
}

/* The table belongs to the socket, so that `nft flush ruleset` leaves it. */
static int open_table(void)
{
    AUTO_CLOSE int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_NETFILTER);
    struct netlink_message table = begin_change(NFT_MSG_NEWTABLE);
    struct netlink_message chain = begin_change(NFT_MSG_NEWCHAIN);

    add_text(&table, NFTA_TABLE_NAME, TABLE);
    add_number(&table, NFTA_TABLE_FLAGS, NFT_TABLE_F_OWNER);
    add_text(&chain, NFTA_CHAIN_TABLE, TABLE);
    add_text(&chain, NFTA_CHAIN_NAME, CHAIN);
    size_t hook = netlink_open_nest(&chain, NFTA_CHAIN_HOOK);
    add_number(&chain, NFTA_HOOK_HOOKNUM, NF_INET_PRE_ROUTING);
    add_number(&chain, NFTA_HOOK_PRIORITY, (uint32_t)CHAIN_PRIORITY);
    netlink_close_nest(&chain, hook);
    return fd < 0 || commit(fd, &table) < 0 || commit(fd, &chain) < 0 ? -1 : take_fd(&fd);
}

/* Completes the family's own address. The guest would answer its own pings, so those are dropped.
 */
static int intercept_streams(int table_fd, struct ip_family *family)
{
    struct packet_field network = address_at(family, DESTINATION);
    uint16_t port = 0;
    AUTO_CLOSE int fd = open_transparent(family, SOCK_STREAM, &port);

    network.length -= PORT_BYTES;
    memcpy(family->own + network.length, &port, PORT_BYTES);

    struct nft_rule out = begin_outward_rule(family, IPPROTO_TCP);
    struct nft_rule back = begin_rule(family, IPPROTO_TCP);
    struct nft_rule pings = begin_outward_rule(family, family->control_protocol);
    exchange(&out, family, SOURCE);
    match(&back, port_at(SOURCE), NFT_CMP_EQ, &port);
    match(&back, network, NFT_CMP_EQ, family->own);
    exchange(&back, family, DESTINATION);
    drop(&pings);
    if (fd < 0 || commit_rule(table_fd, &out) < 0 || commit_rule(table_fd, &back) < 0 ||
        commit_rule(table_fd, &pings) < 0 || add_route(family) < 0)
        return -1;
    return take_fd(&fd);
}

static int intercept_queries(int table_fd, const struct ip_family *family)
{
    struct nft_rule rule = begin_outward_rule(family, IPPROTO_UDP);
    uint16_t port = 0;
    AUTO_CLOSE int fd = open_transparent(family, SOCK_DGRAM, &port);

    match(&rule, port_at(DESTINATION), NFT_CMP_EQ, &(uint16_t){htons(DNS_PORT)});
    hand_over(&rule, family, port);
    return fd < 0 || commit_rule(table_fd, &rule) < 0 ? -1 : take_fd(&fd);
}

int intercept_start(struct interception *interception, struct error *err)
{
    struct ip_family ipv4 = families[0], ipv6 = families[1];
    int table_fd = open_table(); /* It stays open for good. */

    if (table_fd < 0 || (interception->stream_fds[0] = intercept_streams(table_fd, &ipv4)) < 0 ||
        (interception->query_fd = intercept_queries(table_fd, &ipv4)) < 0)
        return error_config(err,
                            "the guest's kernel cannot pass connections to the host, as --allow "
                            "needs with no --net (CONFIG_NFT_TPROXY): %m");
    interception->stream_fds[1] = intercept_streams(table_fd, &ipv6);
    return 0;
}

union socket_address intercept_destination(int fd)
{
    union socket_address own = {0}, peer = {0};

    getsockname(fd, &own.any, &(socklen_t){sizeof(own)});
    getpeername(fd, &peer.any, &(socklen_t){sizeof(peer)});

    const char *end = peer.any.sa_family == AF_INET ? (char *)(&peer.ipv4.sin_addr + 1)
                                                    : (char *)(&peer.ipv6.sin6_addr + 1);
    memcpy(&own.ipv4.sin_port, end - PORT_BYTES, PORT_BYTES);
    return own;
}
