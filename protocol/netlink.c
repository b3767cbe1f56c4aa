#include "protocol/netlink.h"

#include <string.h>

static void append(struct netlink_message *message, const void *bytes, size_t length)
{
    memcpy((char *)message + message->header.nlmsg_len, bytes, length);
    message->header.nlmsg_len += NLMSG_ALIGN(length);
}

struct netlink_message netlink_begin(uint16_t type, uint16_t flags, const void *fixed,
                                     size_t length)
{
    struct netlink_message message = {{NLMSG_HDRLEN, type, NLM_F_REQUEST | NLM_F_ACK | flags}};

    append(&message, fixed, length);
    return message;
}

void netlink_add(struct netlink_message *message, uint16_t type, const void *value, size_t length)
{
    struct nlattr attribute = {(uint16_t)(sizeof(attribute) + length), type};

    append(message, &attribute, sizeof(attribute));
    append(message, value, length);
}

size_t netlink_open_nest(struct netlink_message *message, uint16_t type)
{
    size_t nest = message->header.nlmsg_len;

    netlink_add(message, type | NLA_F_NESTED, "", 0);
    return nest;
}

void netlink_close_nest(struct netlink_message *message, size_t nest)
{
    uint16_t length = (uint16_t)(message->header.nlmsg_len - nest);

    memcpy((char *)message + nest, &length, sizeof(length));
}

int netlink_await(int fd)
{
    struct {
        struct nlmsghdr header;
        struct nlmsgerr result;
    } answer;

    if (read(fd, &answer, sizeof(answer)) < (ssize_t)sizeof(answer))
        return -1;
    errno = -answer.result.error;
    return errno != 0 ? -1 : 0;
}

int netlink_transact(int fd, const struct netlink_message *message)
{
    return write(fd, message, message->header.nlmsg_len) < 0 ? -1 : netlink_await(fd);
}
