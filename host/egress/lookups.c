#include "host/egress/lookups.h"

#include "host/common/spawn.h"

#include <netdb.h>
#include <nss.h>
#include <resolv.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#define PENDING_MAX 32
/* getaddrinfo() does not tell how long an answer holds. */
#define ANSWER_KEPT_NS  (10 * NS_PER_S)
#define FAILURE_KEPT_NS NS_PER_S
#define RESOLVER_FD     3

struct lookup_question {
    uint32_t index;
    char name[EGRESS_NAME_BYTES];
};

static void resolve(const char *name, struct lookup_answer *answer)
{
    struct addrinfo *list = NULL;

    /* The host's search list would turn it into a name that no rule has permitted. */
    if (strchr(name, '.') && res_init() == 0)
        _res.options &= ~(unsigned long)(RES_DNSRCH | RES_DEFNAMES);
    answer->failure =
        getaddrinfo(name, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &list);
    for (const struct addrinfo *entry = list; entry && answer->count < LOOKUP_ADDRESSES_MAX;
         entry = entry->ai_next) {
        const void *address = entry->ai_addr;
        uint8_t *copy = answer->addresses[answer->count++];

        if (entry->ai_family == AF_INET)
            address_from_ipv4(copy, &((const struct sockaddr_in *)address)->sin_addr);
        else
            memcpy(copy, &((const struct sockaddr_in6 *)address)->sin6_addr, 16);
    }
    if (list)
        freeaddrinfo(list);
}

static _Noreturn void serve_questions(void)
{
    struct lookup_question question;

    /* A static program cannot load the host's other modules. */
    __nss_configure_lookup("hosts", "files dns");
    signal(SIGCHLD, SIG_IGN);
    while (recv(RESOLVER_FD, &question, sizeof(question), 0) == sizeof(question)) {
        struct lookup_answer answer = {question.index, EAI_AGAIN};
        pid_t pid = fork_tied(SIGKILL);

        question.name[sizeof(question.name) - 1] = '\0';
        if (pid == 0)
            resolve(question.name, &answer);
        if (pid <= 0)
            send(RESOLVER_FD, &answer, sizeof(answer), MSG_NOSIGNAL);
        if (pid == 0)
            break;
    }
    _exit(EXIT_SUCCESS);
}

static void take_answer(struct fd_watch *watch)
{
    struct lookups *lookups = CONTAINER_OF(watch, struct lookups, channel);
    struct lookup_answer answer;
    ssize_t length = recv(watch->fd, &answer, sizeof(answer), MSG_DONTWAIT);

    if (length == 0)
        _exit(EXIT_FAILURE);
    if (length != sizeof(answer) || answer.index >= LOOKUPS_MAX ||
        answer.count > LOOKUP_ADDRESSES_MAX)
        return;
    lookups->items[answer.index].answer = answer;
    lookups->items[answer.index].expiry_ns =
        monotonic_ns() + (answer.failure ? FAILURE_KEPT_NS : ANSWER_KEPT_NS);
    lookups->pending_count--;
    lookups->answered(lookups);
}

int lookups_start(struct lookups *lookups, struct reactor *reactor, struct error *err)
{
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return error_host(err, "cannot create a socket: %m");

    pid_t pid = fork_tied(SIGKILL);
    if (pid == 0) {
        dup2(pair[1], RESOLVER_FD);
        closefrom(RESOLVER_FD + 1);
        serve_questions();
    }
    close_fd(&pair[1]);
    lookups->channel.ready = take_answer;
    if (pid < 0 || reactor_watch(reactor, &lookups->channel, pair[0], EPOLLIN) < 0)
        return spawn_failure("the relay's resolver", err);
    return 0;
}

const struct lookup_answer *lookups_find(struct lookups *lookups, const char *name)
{
    struct lookup *oldest = lookups->items;
    uint64_t now_ns = monotonic_ns();

    for (struct lookup *item = lookups->items; item < lookups->items + LOOKUPS_MAX; item++) {
        if (item->expiry_ns > now_ns && strcmp(item->name, name) == 0)
            return item->expiry_ns == NEVER_NS ? NULL : &item->answer;
        oldest = item->expiry_ns < oldest->expiry_ns ? item : oldest;
    }

    struct lookup_question question = {(uint32_t)(oldest - lookups->items)};
    snprintf(question.name, sizeof(question.name), "%s", name);
    if (lookups->pending_count < PENDING_MAX &&
        send(lookups->channel.fd, &question, sizeof(question), MSG_NOSIGNAL) > 0) {
        memcpy(oldest->name, question.name, sizeof(oldest->name));
        oldest->expiry_ns = NEVER_NS;
        lookups->pending_count++;
    }
    return NULL;
}
