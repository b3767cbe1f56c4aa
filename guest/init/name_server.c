/* RFC 1035, section 4.1. */
#include "guest/init/name_server.h"

#include "guest/init/dns_question.h"
#include "guest/init/init_loop.h"
#include "guest/init/intercept.h"
#include "protocol/egress_protocol.h"

#include <netinet/udp.h>
#include <string.h>

#define DNS_PORT      53
#define MESSAGE_BYTES 512
#define TYPE_A        1
#define SERVER_FAILED 2
#define NO_SUCH_NAME  3
/* In the third byte: an answer, or no plain query. In an answer: also that it was asked to recurse.
 */
#define NOT_A_QUERY        0xf8
#define ANSWER_FLAGS       0x81
#define RECURSION_IS_THERE 0x80
#define NAMES_MAX          16384

struct dns_header {
    uint16_t id;
    uint8_t flags, code;
    uint16_t questions, answers, authorities, additions;
};

struct query {
    struct task task;
    int host_fd;
    bool is_asked;
    struct sockaddr_in client;
    struct in_addr server;
    struct egress_request request;
    size_t length; /* Up to the question's end. */
    struct {
        struct udphdr udp;
        struct dns_header header;
        uint8_t rest[MESSAGE_BYTES];
    } datagram;
};

static struct {
    int query_fd;
    int answer_fd; /* Raw, so that an answer can come from port 53 without that being bound. */
    char *names[NAMES_MAX];
    unsigned name_count; /* Beyond the limit, the oldest names give up their addresses. */
} server;

const char *name_server_name_of(struct in_addr address)
{
    uint32_t index = ntohl(address.s_addr) - INTERCEPT_FIRST_NAME;

    return index < NAMES_MAX ? server.names[index] : NULL;
}

static uint32_t address_of(const char *name)
{
    unsigned index = 0;

    while (index < NAMES_MAX && server.names[index] && strcmp(server.names[index], name) != 0)
        index++;
    if (index == NAMES_MAX || !server.names[index]) {
        index = server.name_count++ % NAMES_MAX;
        free(server.names[index]);
        server.names[index] = strdup(name);
    }
    return htonl(INTERCEPT_FIRST_NAME + index);
}

union packet_control {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(struct in_pktinfo))];
};

/* `address` is 0 if there is none to give. It is good for a second, as the rules may change. */
static void answer(struct query *query, uint8_t code, uint32_t address)
{
    static const uint8_t record[] = {
        0xc0, sizeof(struct dns_header), 0, TYPE_A, 0, 1, 0, 0, 0, 1, 0, 4};
    struct dns_header *header = &query->datagram.header;
    union packet_control control = {{.cmsg_len = CMSG_LEN(sizeof(struct in_pktinfo)),
                                     .cmsg_level = SOL_IP,
                                     .cmsg_type = IP_PKTINFO}};
    uint8_t *end = query->datagram.rest + query->length;

    *header = (struct dns_header){header->id, ANSWER_FLAGS, RECURSION_IS_THERE | code, htons(1),
                                  htons(address != 0)};
    if (address)
        end = mempcpy(mempcpy(end, record, sizeof(record)), &address, sizeof(address));

    struct iovec part = {&query->datagram, (size_t)(end - (uint8_t *)&query->datagram)};
    query->datagram.udp =
        (struct udphdr){htons(DNS_PORT), query->client.sin_port, htons((uint16_t)part.iov_len)};
    memcpy(CMSG_DATA(&control.header), &(struct in_pktinfo){.ipi_spec_dst = query->server},
           sizeof(struct in_pktinfo));
    sendmsg(server.answer_fd,
            &(struct msghdr){.msg_name = &query->client,
                             .msg_namelen = sizeof(query->client),
                             .msg_iov = &part,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof(control)},
            MSG_DONTWAIT);
}

static void run_query(struct task *task)
{
    struct query *query = CONTAINER_OF(task, struct query, task);
    char permitted;

    if (!task_is_ready(task, 0)) {
        task_watch(task, 0, query->host_fd, query->is_asked ? POLLIN : POLLOUT);
        return;
    }
    if (!query->is_asked && socket_connected(query->host_fd) &&
        write(query->host_fd, &query->request, sizeof(query->request)) > 0) {
        query->is_asked = true;
        task_watch(task, 0, query->host_fd, POLLIN);
        return;
    }
    if (!query->is_asked || read(query->host_fd, &permitted, sizeof(permitted)) <= 0)
        answer(query, SERVER_FAILED, 0);
    else if (permitted == '1')
        answer(query, 0, address_of(query->request.host));
    else
        answer(query, NO_SUCH_NAME, 0);
    close_fd(&query->host_fd);
    task->is_finished = true;
}

static bool receive_query(struct query *query)
{
    union packet_control control = {0};
    struct iovec part = {&query->datagram.header, sizeof(struct dns_header) + MESSAGE_BYTES};
    struct msghdr message = {.msg_name = &query->client,
                             .msg_namelen = sizeof(query->client),
                             .msg_iov = &part,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof(control)};
    ssize_t length = recvmsg(server.query_fd, &message, 0) - (ssize_t)sizeof(struct dns_header);
    struct dns_question question = {0};
    struct in_pktinfo packet;

    if (length < 0 || query->datagram.header.flags & NOT_A_QUERY)
        return false;
    memcpy(&packet, CMSG_DATA(&control.header), sizeof(packet));
    query->server = packet.ipi_addr;

    if (!dns_question_read(query->datagram.rest, (size_t)length, &question))
        return false;
    memcpy(query->request.host, question.name, sizeof(question.name));
    query->length = question.length;
    if (question.type != TYPE_A)
        answer(query, 0, 0);
    return question.type == TYPE_A;
}

static void run_server(struct task *task)
{
    union socket_address host = socket_vsock_address(VMADDR_CID_HOST, EGRESS_PORT);
    struct query received = {.request.kind = EGRESS_LOOK_UP};

    task_watch(task, 0, server.query_fd, POLLIN);
    if (!receive_query(&received))
        return;

    AUTO_CLOSE int fd = socket_connect(&host);
    struct query *query = fd >= 0 ? task_create(sizeof(*query), run_query) : NULL;
    if (!query)
        return;
    received.task = query->task;
    received.host_fd = take_fd(&fd);
    *query = received;
}

int name_server_start(int query_fd)
{
    server.query_fd = query_fd;
    /* It gets a copy of every datagram, but has no room for them. */
    server.answer_fd = socket(AF_INET, SOCK_RAW | SOCK_CLOEXEC, IPPROTO_UDP);
    if (server.answer_fd < 0 ||
        setsockopt(server.answer_fd, SOL_SOCKET, SO_RCVBUF, &(int){0}, sizeof(int)) < 0 ||
        setsockopt(server.answer_fd, SOL_IP, IP_TRANSPARENT, &(int){1}, sizeof(int)) < 0 ||
        setsockopt(query_fd, SOL_IP, IP_PKTINFO, &(int){1}, sizeof(int)) < 0)
        return -1;
    return task_create(sizeof(struct task), run_server) ? 0 : -1;
}
