/* Requests to the kernel's networking. See netlink(7). */
#pragma once

#include "base/util.h"

#include <sys/socket.h>

#include <linux/netlink.h>

#define NETLINK_BODY_BYTES 1024

struct netlink_message {
    struct nlmsghdr header;
    char body[NETLINK_BODY_BYTES];
};

struct netlink_message netlink_begin(uint16_t type, uint16_t flags, const void *fixed,
                                     size_t length);
void netlink_add(struct netlink_message *message, uint16_t type, const void *value, size_t length);

/* What is added between these two lies inside an attribute of this type. */
size_t netlink_open_nest(struct netlink_message *message, uint16_t type);
void netlink_close_nest(struct netlink_message *message, size_t nest);

/* These return -1 and set errno on failure. The second is for a request that was already sent. */
int netlink_transact(int fd, const struct netlink_message *message);
int netlink_await(int fd);
