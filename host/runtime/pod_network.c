#include "host/runtime/pod_network.h"

#include "base/io.h"
#include "host/runtime/grants.h"
#include "protocol/netlink.h"
#include "protocol/pod.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <sched.h>
#include <string.h>
#include <sys/ioctl.h>

#include <linux/if_ether.h>
#include <linux/if_tun.h>
#include <linux/pkt_cls.h>
#include <linux/rtnetlink.h>
#include <linux/tc_act/tc_mirred.h>

#define REQUESTS_MAX 512
#define DUMP_BYTES   (32 * KIB)
#define INGRESS      TC_H_MAKE(TC_H_INGRESS, 0)
/* Leaves the guest room to name its interface. */
#define REQUEST_BYTES (NETLINK_BODY_BYTES / 2)

/* What has been learnt of the engine's interface. */
struct link_survey {
    int netlink_fd;
    int index, interfaces;
    bool is_ethernet, takes_gateways, is_too_large;
    uint32_t mtu_bytes;
    size_t count;
    struct netlink_message requests[REQUESTS_MAX];
};

uint64_t pod_network_identify(const char *path, struct error *err)
{
    struct stat given, own;

    if (stat(path, &given) < 0 || stat("/proc/self/ns/net", &own) < 0)
        error_set(err, ERROR_CONFIG, "cannot find the network namespace %s: %m", path);
    else if (given.st_ino == own.st_ino)
        error_set(err, ERROR_CONFIG,
                  "a guest cannot share the host's network namespace (%s); use another runtime "
                  "for this container",
                  path);
    else
        return given.st_ino;
    return 0;
}

int pod_network_enter(const char *path, struct error *err)
{
    AUTO_CLOSE int fd = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;

    if (path ? fd < 0 || setns(fd, CLONE_NEWNET) < 0 : unshare(CLONE_NEWNET) < 0)
        return error_host(err, "cannot enter the network namespace %s: %m", path ?: "of the pod");
    return 0;
}

/* Opening a tap by its name makes it if need be. It lasts after that only if it is told to. */
static int keep_tap(bool is_kept)
{
    AUTO_CLOSE int fd = open("/dev/net/tun", O_RDWR | O_CLOEXEC);
    struct ifreq request = {.ifr_name = POD_TAP, .ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR};

    return fd < 0 || ioctl(fd, TUNSETIFF, &request) < 0 ? -1 : ioctl(fd, TUNSETPERSIST, is_kept);
}

int pod_network_add_tap(struct error *err)
{
    if (keep_tap(true) < 0)
        return error_host(err, "cannot make a tap in the pod's network: %m; %s",
                          errno == EBUSY ? "another guest has that network"
                                         : "the host needs the module tun");
    /* The host's side has nothing to say to the guest. */
    write_text_file("/proc/sys/net/ipv6/conf/" POD_TAP "/disable_ipv6", "1");
    return 0;
}

static const struct rtattr *find_attribute(const struct nlmsghdr *message, size_t fixed_bytes,
                                           unsigned type)
{
    const struct rtattr *attribute =
        (const struct rtattr *)((const char *)message + NLMSG_SPACE(fixed_bytes));

    for (int left = (int)NLMSG_PAYLOAD(message, fixed_bytes); RTA_OK(attribute, left);
         attribute = RTA_NEXT(attribute, left)) {
        if ((attribute->rta_type & NLA_TYPE_MASK) == type)
            return attribute;
    }
    return NULL;
}

static uint32_t number_in(const struct nlmsghdr *message, size_t fixed_bytes, unsigned type)
{
    const struct rtattr *attribute = find_attribute(message, fixed_bytes, type);

    return attribute ? *(const uint32_t *)RTA_DATA(attribute) : 0;
}

/* A request for the guest, with those attributes of `found` whose bits are in `types`. */
static struct netlink_message *add_request(struct link_survey *survey, uint16_t type,
                                           const void *fixed, size_t fixed_bytes,
                                           const struct nlmsghdr *found, uint64_t types)
{
    survey->is_too_large |= survey->count == REQUESTS_MAX;
    survey->count -= survey->count == REQUESTS_MAX;

    struct netlink_message *request = &survey->requests[survey->count++];
    *request = netlink_begin(type, type == RTM_SETLINK ? 0 : NLM_F_CREATE, fixed, fixed_bytes);
    for (uint16_t i = 0; types >> i; i++) {
        const struct rtattr *attribute =
            types & BIT(i) ? find_attribute(found, fixed_bytes, i) : NULL;

        if (attribute && request->header.nlmsg_len + attribute->rta_len > REQUEST_BYTES)
            survey->is_too_large = true;
        else if (attribute)
            netlink_add(request, i, RTA_DATA(attribute), RTA_PAYLOAD(attribute));
    }
    return request;
}

/* The kernel's own tunnels, such as tunl0, are in every namespace, and down. */
static void take_link(struct link_survey *survey, const struct nlmsghdr *message)
{
    const struct ifinfomsg *link = NLMSG_DATA(message);
    struct ifinfomsg up = {.ifi_flags = IFF_UP, .ifi_change = IFF_UP};

    if (!(link->ifi_flags & IFF_UP) || link->ifi_flags & IFF_LOOPBACK ||
        link->ifi_index == (int)if_nametoindex(POD_TAP))
        return;
    survey->interfaces++;
    survey->index = link->ifi_index;
    survey->is_ethernet = link->ifi_type == ARPHRD_ETHER;
    survey->mtu_bytes = number_in(message, sizeof(*link), IFLA_MTU);
    add_request(survey, RTM_SETLINK, &up, sizeof(up), message, BIT(IFLA_ADDRESS) | BIT(IFLA_MTU));
}

/* An engine may have removed an address's own route, so routes are all copied, and none implied. */
static void take_address(struct link_survey *survey, const struct nlmsghdr *message)
{
    const struct ifaddrmsg *address = NLMSG_DATA(message);
    uint32_t flags = IFA_F_NOPREFIXROUTE | IFA_F_NODAD;

    if ((int)address->ifa_index != survey->index ||
        (address->ifa_family == AF_INET6 && address->ifa_scope == RT_SCOPE_LINK))
        return;
    netlink_add(add_request(survey, RTM_NEWADDR, address, sizeof(*address), message,
                            BIT(IFA_ADDRESS) | BIT(IFA_LOCAL) | BIT(IFA_BROADCAST)),
                IFA_FLAGS, &flags, sizeof(flags));
}

static void take_route(struct link_survey *survey, const struct nlmsghdr *message)
{
    struct rtmsg route = *(const struct rtmsg *)NLMSG_DATA(message);
    bool has_gateway = find_attribute(message, sizeof(route), RTA_GATEWAY) ||
                       find_attribute(message, sizeof(route), RTA_VIA);

    if (route.rtm_table != RT_TABLE_MAIN || route.rtm_type != RTN_UNICAST ||
        (int)number_in(message, sizeof(route), RTA_OIF) != survey->index ||
        has_gateway != survey->takes_gateways)
        return;
    route.rtm_flags &= RTNH_F_ONLINK;
    add_request(survey, RTM_NEWROUTE, &route, sizeof(route), message,
                BIT(RTA_DST) | BIT(RTA_GATEWAY) | BIT(RTA_VIA) | BIT(RTA_PRIORITY) |
                    BIT(RTA_PREFSRC) | BIT(RTA_METRICS));
}

static void take_neighbour(struct link_survey *survey, const struct nlmsghdr *message)
{
    const struct ndmsg *neighbour = NLMSG_DATA(message);

    if (neighbour->ndm_ifindex == survey->index && neighbour->ndm_state & NUD_PERMANENT)
        add_request(survey, RTM_NEWNEIGH, neighbour, sizeof(*neighbour), message,
                    BIT(NDA_DST) | BIT(NDA_LLADDR));
}

static int dump(struct link_survey *survey, uint16_t type,
                void (*take)(struct link_survey *survey, const struct nlmsghdr *message))
{
    static _Alignas(struct nlmsghdr) char answer[DUMP_BYTES];
    struct netlink_message request =
        netlink_begin(type, 0, &(struct ifinfomsg){0}, sizeof(struct ifinfomsg));

    request.header.nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP;
    if (write(survey->netlink_fd, &request, request.header.nlmsg_len) < 0)
        return -1;
    for (ssize_t left; (left = read(survey->netlink_fd, answer, sizeof(answer))) > 0;) {
        for (const struct nlmsghdr *message = (const void *)answer; NLMSG_OK(message, left);
             message = NLMSG_NEXT(message, left)) {
            if (message->nlmsg_type == NLMSG_DONE || message->nlmsg_type == NLMSG_ERROR)
                return (errno = -*(const int *)NLMSG_DATA(message)) ? -1 : 0;
            take(survey, message);
        }
    }
    return -1;
}

static int change_ingress(int netlink_fd, uint16_t type, int index)
{
    struct tcmsg fixed = {.tcm_ifindex = index, .tcm_handle = INGRESS, .tcm_parent = TC_H_INGRESS};
    struct netlink_message request = netlink_begin(
        type, type == RTM_NEWQDISC ? NLM_F_CREATE | NLM_F_EXCL : 0, &fixed, sizeof(fixed));

    netlink_add(&request, TCA_KIND, "ingress", sizeof("ingress"));
    return netlink_transact(netlink_fd, &request);
}

/* As `tc filter add dev FROM ingress u32 match u32 0 0 action mirred egress redirect dev TO`. */
static int redirect(int netlink_fd, int from_index, int to_index)
{
    struct tcmsg fixed = {.tcm_ifindex = from_index,
                          .tcm_parent = INGRESS,
                          .tcm_info = TC_H_MAKE(1U << 16, htons(ETH_P_ALL))};
    struct netlink_message request =
        netlink_begin(RTM_NEWTFILTER, NLM_F_CREATE | NLM_F_EXCL, &fixed, sizeof(fixed));
    struct tc_u32_sel everything = {.flags = TC_U32_TERMINAL};
    struct tc_mirred action = {
        .action = TC_ACT_STOLEN, .eaction = TCA_EGRESS_REDIR, .ifindex = (uint32_t)to_index};
    size_t nests[4];

    netlink_add(&request, TCA_KIND, "u32", sizeof("u32"));
    nests[0] = netlink_open_nest(&request, TCA_OPTIONS);
    netlink_add(&request, TCA_U32_SEL, &everything, sizeof(everything));
    nests[1] = netlink_open_nest(&request, TCA_U32_ACT);
    nests[2] = netlink_open_nest(&request, 1);
    netlink_add(&request, TCA_ACT_KIND, "mirred", sizeof("mirred"));
    nests[3] = netlink_open_nest(&request, TCA_ACT_OPTIONS);
    netlink_add(&request, TCA_MIRRED_PARMS, &action, sizeof(action));
    for (size_t i = 0; i < ARRAY_SIZE(nests); i++)
        netlink_close_nest(&request, nests[i]);

    /* A guest that was killed may have left its own. */
    if (change_ingress(netlink_fd, RTM_NEWQDISC, from_index) < 0 &&
        (errno != EEXIST || change_ingress(netlink_fd, RTM_DELQDISC, from_index) < 0 ||
         change_ingress(netlink_fd, RTM_NEWQDISC, from_index) < 0))
        return -1;
    return netlink_transact(netlink_fd, &request);
}

/* The tap's redirect comes before it is up, so that no frame of the guest's reaches the host. */
static int connect_tap(const struct link_survey *survey, struct error *err)
{
    int tap_index = (int)if_nametoindex(POD_TAP);
    struct ifinfomsg up = {.ifi_index = tap_index, .ifi_flags = IFF_UP, .ifi_change = IFF_UP};
    struct netlink_message request = netlink_begin(RTM_SETLINK, 0, &up, sizeof(up));

    netlink_add(&request, IFLA_MTU, &survey->mtu_bytes, sizeof(survey->mtu_bytes));
    if (redirect(survey->netlink_fd, tap_index, survey->index) < 0 ||
        netlink_transact(survey->netlink_fd, &request) < 0 ||
        redirect(survey->netlink_fd, survey->index, tap_index) < 0)
        return error_host(err, "cannot lead the pod's interface to the guest: %m; the host needs "
                               "the modules sch_ingress, cls_u32 and act_mirred");
    return 0;
}

static struct link_survey *survey_links(int netlink_fd)
{
    struct link_survey *survey = calloc(1, sizeof(*survey));

    if (survey)
        survey->netlink_fd = netlink_fd;
    if (survey && dump(survey, RTM_GETLINK, take_link) == 0)
        return survey;
    free(survey);
    return NULL;
}

/* A route through a gateway needs the route to that gateway first. */
static int survey_the_rest(struct link_survey *survey)
{
    if (dump(survey, RTM_GETADDR, take_address) < 0 || dump(survey, RTM_GETROUTE, take_route) < 0)
        return -1;
    survey->takes_gateways = true;
    return dump(survey, RTM_GETROUTE, take_route) < 0 ? -1
                                                      : dump(survey, RTM_GETNEIGH, take_neighbour);
}

int pod_network_join(const struct container *lead, struct error *err)
{
    AUTO_CLOSE int netlink_fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    AUTO_FREE struct link_survey *survey = survey_links(netlink_fd);

    if (!survey || survey_the_rest(survey) < 0)
        return error_host(err, "cannot read the pod's network: %m");
    if (survey->interfaces == 0)
        return 0;
    if (survey->interfaces > 1)
        return error_config(err,
                            "the pod has %d network interfaces, and a guest takes one; "
                            "attach it to one network",
                            survey->interfaces);
    if (!survey->is_ethernet)
        return error_config(err, "the pod's interface is not Ethernet, which a guest needs; have "
                                 "the network plug-in make a veth");
    if (survey->is_too_large)
        return error_config(err,
                            "the pod has more than %d addresses, routes and neighbours; give "
                            "it fewer",
                            REQUESTS_MAX - 1);
    if (grants_put_file(lead, container_text(lead, "key"), POD_LINK_SUFFIX, survey->requests,
                        survey->count * sizeof(*survey->requests), err) < 0 ||
        connect_tap(survey, err) < 0)
        return -1;
    return 1;
}

void pod_network_restore(void)
{
    AUTO_CLOSE int netlink_fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    AUTO_FREE struct link_survey *survey = survey_links(netlink_fd);

    /* If another guest has the tap by now, the redirect is its too. */
    if (if_nametoindex(POD_TAP) && keep_tap(false) == 0 && survey && survey->interfaces == 1)
        change_ingress(netlink_fd, RTM_DELQDISC, survey->index);
}
