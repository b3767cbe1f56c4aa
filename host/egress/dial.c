/* Reaches the server, at an address that has just been judged, or through the host's proxy. */
#include "host/egress/passage.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>

/* An address that does not answer is given up after three seconds, unless it is the last. */
#define SYN_RETRIES      1
#define PROXY_HEAD_BYTES 8192

union server_address {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
};

static struct verdict judge_candidate(const struct passage *passage, const uint8_t address[16])
{
    const struct judge *judge = &passage->gateway->judge;
    const struct egress_subject *subject = &passage->subject;
    struct verdict named = judge_name(judge, subject->host, subject->port);

    return judge_address(judge, address, subject->port, passage->is_named ? &named : NULL);
}

static enum passage_step refuse_address(struct passage *passage, const struct verdict *verdict)
{
    const struct egress_subject *subject = &passage->subject;
    char address[INET6_ADDRSTRLEN], what[ADVICE_BYTES],
        flag[sizeof(address) + sizeof("'[]:65535'")];
    bool is_ipv4 = address_is_ipv4(passage->address);

    address_format(passage->address, address);
    snprintf(what, sizeof(what), "%s, which is at %s%s", subject->host, address,
             verdict->rule ? "" : " and so not public");
    snprintf(flag, sizeof(flag), "%s%s%s:%u%s", is_ipv4 ? "" : "'[", address, is_ipv4 ? "" : "]",
             subject->port, is_ipv4 ? "" : "'");
    advise(passage->advice, what, verdict, flag);
    passage_report_verdict(passage, verdict);
    return PASSAGE_FAILS;
}

static bool find_addresses(struct gateway *gateway, const char *host, struct lookup_answer *found)
{
    *found = (struct lookup_answer){.count = 1};
    if (address_from_text(host, found->addresses[0]))
        return true;

    const struct lookup_answer *answer = lookups_find(&gateway->lookups, host);
    if (answer)
        *found = *answer;
    return answer != NULL;
}

/* A proxy resolves the name itself, and may know one that the host does not. */
static enum passage_step resolve_server(struct passage *passage)
{
    struct gateway *gateway = passage->gateway;
    const struct egress_subject *subject = &passage->subject;
    struct verdict verdict = judge_name(&gateway->judge, subject->host, subject->port);
    struct lookup_answer *kept = &passage->candidates, found;

    if (!find_addresses(gateway, subject->host, &found))
        return PASSAGE_WAITS;
    for (unsigned i = 0; i < found.count; i++) {
        if (judge_candidate(passage, found.addresses[i]).allows)
            memcpy(kept->addresses[kept->count++], found.addresses[i], 16);
    }
    if ((passage->has_address = found.count > 0)) {
        memcpy(passage->address, kept->count ? kept->addresses[0] : found.addresses[0], 16);
        verdict = judge_candidate(passage, passage->address);
    }
    passage->proxy = proxies_choose(&gateway->proxies, subject->host,
                                    passage->is_named ? NULL : passage->address, subject->port);
    /* The proxy might choose any of them. */
    for (unsigned i = 0; passage->proxy && verdict.allows && i < found.count; i++) {
        memcpy(passage->address, found.addresses[i], 16);
        verdict = judge_candidate(passage, passage->address);
    }
    if (!verdict.allows)
        return refuse_address(passage, &verdict);
    if (passage->proxy && found.count == 0 &&
        !judge_lists(&gateway->judge, subject->host, subject->port)) {
        passage_fail(passage,
                     "refused %s, which this host cannot resolve and so cannot know to be public; "
                     "--allow %s:%u would leave it to the proxy",
                     subject->host, subject->host, subject->port);
        passage_report_verdict(passage, &(struct verdict){false});
        return PASSAGE_FAILS;
    }
    passage_report_verdict(passage, &verdict);
    if (!passage->proxy && found.count == 0)
        return passage_fail(passage, "cannot resolve %s: %s", subject->host,
                            gai_strerror(found.failure));
    passage->state = passage->proxy ? PASSAGE_FINDING_PROXY : PASSAGE_CONNECTING;
    return PASSAGE_MOVES;
}

static enum passage_step resolve_proxy(struct passage *passage)
{
    if (!find_addresses(passage->gateway, passage->proxy->host, &passage->candidates))
        return PASSAGE_WAITS;
    passage->state = PASSAGE_CONNECTING;
    if (passage->candidates.count > 0)
        return PASSAGE_MOVES;
    return passage_fail(passage, "cannot resolve the host's proxy %s: %s", passage->proxy->host,
                        gai_strerror(passage->candidates.failure));
}

static int open_server(struct passage *passage, const union server_address *address)
{
    bool is_last = passage->next_candidate + 1 == passage->candidates.count;
    int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd >= 0)
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (fd >= 0 && !is_last)
        setsockopt(fd, IPPROTO_TCP, TCP_SYNCNT, &(int){SYN_RETRIES}, sizeof(int));
    return reactor_watch(&passage->gateway->reactor, &passage->server.watch, fd,
                         EPOLLIN | EPOLLOUT | EPOLLET);
}

/* Called again, connect() tells how the attempt stands. */
static int connect_candidate(struct passage *passage)
{
    const uint8_t *candidate = passage->candidates.addresses[passage->next_candidate];
    uint16_t port = htons(passage->proxy ? passage->proxy->port : passage->subject.port);
    union server_address address = {.ipv6 = {AF_INET6, port}};

    if (address_is_ipv4(candidate)) {
        address.any.sa_family = AF_INET;
        memcpy(&address.ipv4.sin_addr, candidate + 12, sizeof(address.ipv4.sin_addr));
    } else {
        memcpy(&address.ipv6.sin6_addr, candidate, sizeof(address.ipv6.sin6_addr));
    }
    if (!passage->proxy) {
        memcpy(passage->address, candidate, sizeof(passage->address));
        errno = EACCES; /* The rules may have changed meanwhile. */
        if (!judge_candidate(passage, candidate).allows)
            return -1;
    }
    if (passage->server.watch.fd < 0 && open_server(passage, &address) < 0)
        return -1;
    return connect(passage->server.watch.fd, &address.any, sizeof(address));
}

static enum passage_step ask_for_tunnel(struct passage *passage)
{
    const struct egress_subject *subject = &passage->subject;
    char place[EGRESS_NAME_BYTES + sizeof("[]:65535")], *request = passage->down.bytes;
    bool needs_brackets = strchr(subject->host, ':') != NULL;

    snprintf(place, sizeof(place), "%s%s%s:%u", needs_brackets ? "[" : "", subject->host,
             needs_brackets ? "]" : "", subject->port);
    snprintf(request, PROXY_HEAD_BYTES, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n%s\r\n", place, place,
             passage->proxy->headers);
    passage->state = PASSAGE_TUNNELLING;
    if (leg_write(&passage->server, request, strlen(request)) == (ssize_t)strlen(request))
        return PASSAGE_MOVES;
    return passage_fail(passage, "cannot write to the host's proxy %s", passage->proxy->host);
}

static enum passage_step connect_server(struct passage *passage)
{
    const struct proxy *proxy = passage->proxy;

    if (connect_candidate(passage) == 0 || errno == EISCONN)
        return proxy == &passage->gateway->proxies.for_rest ? ask_for_tunnel(passage)
                                                            : carry_begin(passage);
    if (errno == EINPROGRESS || errno == EALREADY)
        return PASSAGE_WAITS;

    const char *cause = strerrordesc_np(errno);
    leg_close(&passage->server, &passage->gateway->reactor, false);
    if (++passage->next_candidate < passage->candidates.count)
        return PASSAGE_MOVES;
    return passage_fail(passage, "cannot connect to %s%s, port %u: %s",
                        proxy ? "the host's proxy " : "",
                        proxy ? proxy->host : passage->subject.host,
                        proxy ? proxy->port : passage->subject.port, cause);
}

/* A byte at a time, since what follows the head is the server's. */
static enum passage_step await_tunnel(struct passage *passage)
{
    struct flow *head = &passage->down;
    ssize_t length;

    while (head->end < PROXY_HEAD_BYTES &&
           (length = leg_read(&passage->server, head->bytes + head->end, 1)) != 0) {
        if (length < 0 && errno == EAGAIN)
            return PASSAGE_WAITS;
        if (length < 0)
            break;
        head->end++;
        if (head->end < strlen("HTTP/1.1 200\r\n\r\n") ||
            memcmp(head->bytes + head->end - 4, "\r\n\r\n", 4) != 0)
            continue;
        head->end = 0;
        if (skip_prefix(head->bytes, "HTTP/1.") && head->bytes[strlen("HTTP/1.1 ")] == '2')
            return carry_begin(passage);
        return passage_fail(passage, "the host's proxy answered %.3s for %s",
                            head->bytes + strlen("HTTP/1.1 "), passage->subject.host);
    }
    return passage_fail(passage, "the host's proxy gave no answer for %s", passage->subject.host);
}

enum passage_step dial_step(struct passage *passage)
{
    switch (passage->state) {
    case PASSAGE_RESOLVING:
        return resolve_server(passage);
    case PASSAGE_FINDING_PROXY:
        return resolve_proxy(passage);
    case PASSAGE_CONNECTING:
        return connect_server(passage);
    default:
        return await_tunnel(passage);
    }
}
