/* The pod's network, as the guest sees it. */
#include "base/io.h"
#include "guest/pod/pod_tool.h"
#include "protocol/netlink.h"

#include <fcntl.h>
#include <net/if.h>
#include <netinet/in.h>
#include <signal.h>
#include <string.h>

#include <linux/rtnetlink.h>

#define INTERFACE "eth0"
/* It is the same in the requests about a link, an address and a neighbour. */
#define INDEX_OFFSET offsetof(struct ifinfomsg, ifi_index)

int pod_link(char **arguments, struct error *err)
{
    AUTO_CLOSE int file_fd =
        open(pod_path(POD_GRANTS "/%s" POD_LINK_SUFFIX, arguments[0]).text, O_RDONLY);
    AUTO_CLOSE int netlink_fd = socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE);
    uint32_t index = if_nametoindex(INTERFACE);
    struct netlink_message message;
    ssize_t length;

    write_text_file("/proc/sys/net/ipv6/conf/" INTERFACE "/accept_dad", "0");
    while ((length = read_full(file_fd, &message, sizeof(message))) == sizeof(message)) {
        if (message.header.nlmsg_type == RTM_NEWROUTE)
            netlink_add(&message, RTA_OIF, &index, sizeof(index));
        else
            memcpy(message.body + INDEX_OFFSET, &index, sizeof(index));
        /* The kernel makes IPv6's link-local address and route by itself. */
        if (netlink_transact(netlink_fd, &message) < 0 && errno != EEXIST)
            break;
    }
    return length == 0 ? 0 : error_host(err, "the guest cannot take the pod's network: %m");
}

static int connect_to(const void *address, socklen_t length)
{
    AUTO_CLOSE int fd = socket(((const struct sockaddr *)address)->sa_family, SOCK_STREAM, 0);

    return connect(fd, address, length) < 0 ? -1 : take_fd(&fd);
}

static void copy_stream(int from_fd, int to_fd)
{
    static char buffer[64 * KIB];
    ssize_t length;

    while ((length = read(from_fd, buffer, sizeof(buffer))) > 0 &&
           write_full(to_fd, buffer, (size_t)length) == 0)
        continue;
}

int pod_connect(char **arguments, struct error *err)
{
    uint16_t port = htons((uint16_t)strtoul(arguments[0], NULL, 10));
    struct sockaddr_in v4 = {AF_INET, port, {htonl(INADDR_LOOPBACK)}};
    struct sockaddr_in6 v6 = {AF_INET6, port, .sin6_addr = in6addr_loopback};
    int fd = connect_to(&v4, sizeof(v4));
    pid_t sender = fd >= 0 || (fd = connect_to(&v6, sizeof(v6))) >= 0 ? fork() : -1;

    if (sender < 0)
        return error_host(err, "cannot connect to port %s: %m", arguments[0]);
    if (sender == 0) {
        copy_stream(STDIN_FILENO, fd);
        shutdown(fd, SHUT_WR);
    } else {
        copy_stream(fd, STDOUT_FILENO);
        kill(sender, SIGKILL);
    }
    return 0;
}
