#include "host/keeper/talk.h"

#include "host/common/deadline.h"

#include <string.h>
#include <sys/socket.h>

/* How long a monitor that has closed a connection may take to give a better reason than that. */
#define LAST_WORDS_MS 5000

void talk_cancel(struct talk *talk)
{
    talk->is_active = false;
    reactor_close(talk->reactor, &talk->socket);
    reactor_set_timer(talk->reactor, &talk->last_words, NEVER_NS);
    wire_buffer_free(&talk->outgoing);
}

static void finish(struct talk *talk, const struct error *err)
{
    AUTO_CLOSE int fd = reactor_release(talk->reactor, &talk->socket);

    talk_cancel(talk);
    talk->rules->ended(talk, &fd, err);
}

static void give_up(struct timer *timer)
{
    struct talk *talk = CONTAINER_OF(timer, struct talk, last_words);
    struct error err;

    error_guest(&err, "%s closed the connection", talk->rules->peer);
    finish(talk, &err);
}

static void await_last_words(struct talk *talk)
{
    reactor_close(talk->reactor, &talk->socket);
    reactor_set_timer(talk->reactor, &talk->last_words, deadline_after(LAST_WORDS_MS));
}

/* Returns whether some is left. A failure shows when the answer is read. */
static bool send_more(struct talk *talk, int fd)
{
    ssize_t sent = send(fd, talk->outgoing.data + talk->sent_bytes,
                        talk->outgoing.length - talk->sent_bytes, MSG_DONTWAIT | MSG_NOSIGNAL);

    if (sent >= 0)
        talk->sent_bytes += (size_t)sent;
    else if (errno != EAGAIN)
        talk->sent_bytes = talk->outgoing.length;
    return talk->sent_bytes < talk->outgoing.length;
}

void talk_attend(struct talk *talk)
{
    int fd = talk->socket.fd;
    struct error err;

    if (fd < 0)
        return;
    if (talk->sent_bytes < talk->outgoing.length && !send_more(talk, fd))
        reactor_change(talk->reactor, &talk->socket, EPOLLIN);
    if (greeting_receive(&talk->greeting, fd, &err) < 0) {
        if (errno == ECONNRESET)
            await_last_words(talk);
        else
            finish(talk, &err);
        return;
    }
    if (talk->greeting.due)
        return;

    ssize_t length = recv(fd, talk->received + talk->length, sizeof(talk->received) - talk->length,
                          MSG_DONTWAIT);
    if (length <= 0) {
        if (length == 0 || errno != EAGAIN)
            await_last_words(talk);
        return;
    }
    talk->length += (size_t)length;

    int verdict = talk->rules->judge(talk, &err);
    if (verdict == 0 && talk->length == sizeof(talk->received))
        verdict = error_host(&err, "%s gave an answer that makes no sense", talk->rules->peer);
    if (verdict != 0)
        finish(talk, verdict < 0 ? &err : NULL);
}

static void attend(struct fd_watch *watch)
{
    talk_attend(CONTAINER_OF(watch, struct talk, socket));
}

void talk_init(struct talk *talk, struct reactor *reactor, const struct talk_rules *rules)
{
    talk->reactor = reactor;
    talk->rules = rules;
    talk->socket = (struct fd_watch){-1, attend};
    talk->last_words.expired = give_up;
}

enum step_result talk_start(struct talk *talk, int fd, bool greeting_due,
                            struct wire_buffer *request, struct error *err)
{
    talk->outgoing = *request;
    *request = (struct wire_buffer){0};
    talk->greeting = (struct greeting){greeting_due};
    talk->sent_bytes = talk->length = 0;

    bool is_whole = !talk->outgoing.failed;
    uint32_t events = is_whole && send_more(talk, fd) ? EPOLLIN | EPOLLOUT : EPOLLIN;
    if (reactor_watch(talk->reactor, &talk->socket, fd, events) < 0 || !is_whole) {
        talk_cancel(talk);
        return error_memory(err);
    }
    talk->is_active = true;
    return STEP_PENDING;
}

void talk_consume(struct talk *talk, size_t length)
{
    talk->length -= length;
    memmove(talk->received, talk->received + length, talk->length);
}
