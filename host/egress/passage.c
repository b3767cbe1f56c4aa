#include "host/egress/passage.h"

#include <endian.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* So that one stream leaves turns to the others. */
#define STEPS_PER_TURN 16
#define EDGES          (EPOLLIN | EPOLLOUT | EPOLLET)

enum passage_step passage_fail(struct passage *passage, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(passage->advice, sizeof(passage->advice), format, arguments);
    va_end(arguments);
    return PASSAGE_FAILS;
}

void passage_report_verdict(struct passage *passage, const struct verdict *verdict)
{
    struct wire_buffer frame = report_begin(&passage->subject, "egress", verdict);
    char address[INET6_ADDRSTRLEN];

    address_format(passage->address, address);
    wire_add_text(&frame, "address", passage->has_address ? address : NULL);
    wire_add_text(&frame, "proxy", passage->proxy ? passage->proxy->host : NULL);
    report_send(&passage->subject, &frame, passage->advice);
    passage->is_open = verdict->allows;
}

bool passage_is_inspected(const struct passage *passage)
{
    const struct gateway *gateway = passage->gateway;
    const struct egress_subject *subject = &passage->subject;

    for (size_t i = 0; passage->is_named && i < gateway->secret_count; i++) {
        const struct site_rule *site = &gateway->secrets[i].site;

        if (site_rule_has_name(site, subject->host) && site_rule_has_port(site, subject->port))
            return true;
    }
    return passage->is_named && judge_limits(&gateway->judge, subject->host, subject->port);
}

static struct verdict judge_passage(const struct passage *passage)
{
    const struct judge *judge = &passage->gateway->judge;
    uint16_t port = passage->subject.port;

    if (!passage->is_named)
        return judge_address(judge, passage->address, port, NULL);

    struct verdict named = judge_name(judge, passage->subject.host, port);
    return named.allows && passage->has_address
               ? judge_address(judge, passage->address, port, &named)
               : named;
}

static enum passage_step look_up(struct passage *passage)
{
    const struct egress_subject *subject = &passage->subject;
    struct verdict verdict = judge_name(&passage->gateway->judge, subject->host, 0);
    struct wire_buffer frame = report_begin(subject, "lookup", &verdict);

    if (!verdict.allows)
        advise(passage->advice, subject->host, &verdict, subject->host);
    report_send(subject, &frame, passage->advice);
    send(passage->guest.watch.fd, verdict.allows ? "1" : "0", 1, MSG_NOSIGNAL);
    return PASSAGE_ENDS;
}

static enum passage_step begin_connection(struct passage *passage)
{
    struct egress_subject *subject = &passage->subject;
    bool needs_brackets = strchr(subject->host, ':') != NULL;
    char place[EGRESS_NAME_BYTES + sizeof("'[]:65535'")];

    subject->port = le16toh(passage->request.port);
    subject->number = ++passage->gateway->connection_count;

    struct verdict verdict = judge_passage(passage);
    passage->state = PASSAGE_RESOLVING;
    if (verdict.allows)
        return PASSAGE_MOVES;
    snprintf(place, sizeof(place), "%s%s%s:%u%s", needs_brackets ? "'[" : "", subject->host,
             needs_brackets ? "]" : "", subject->port, needs_brackets ? "'" : "");
    advise(passage->advice, place, &verdict, place);
    passage_report_verdict(passage, &verdict);
    return PASSAGE_FAILS;
}

static enum passage_step give_certificates(struct passage *passage)
{
    struct gateway *gateway = passage->gateway;
    bool with_ca = gateway->secret_count > 0 || judge_limits(&gateway->judge, NULL, HTTPS_PORT);

    if (!(passage->certificates = tls_certificates(&gateway->keys, with_ca)))
        return PASSAGE_FAILS;
    passage->parting.end = (size_t)BIO_get_mem_data(passage->certificates, &passage->parting.bytes);
    passage->up.has_ended = true;
    passage->state = PASSAGE_PARTING;
    return PASSAGE_MOVES;
}

static enum passage_step take_request(struct passage *passage)
{
    struct egress_request *request = &passage->request;
    ssize_t length = recv(passage->guest.watch.fd, (char *)request + passage->request_bytes,
                          sizeof(*request) - passage->request_bytes, 0);

    if (length <= 0)
        return length < 0 && errno == EAGAIN ? PASSAGE_WAITS : PASSAGE_FAILS;
    if ((passage->request_bytes += (size_t)length) < sizeof(*request))
        return PASSAGE_MOVES;
    if (request->kind == EGRESS_CERTIFICATES)
        return give_certificates(passage);

    char *host = passage->subject.host;
    request->host[sizeof(request->host) - 1] = '\0';
    passage->is_named = site_name_tidy(request->host, strlen(request->host), host);
    passage->has_address = address_from_text(request->host, passage->address);
    if (passage->has_address)
        address_format(passage->address, host);
    if (request->kind == EGRESS_LOOK_UP && passage->is_named)
        return look_up(passage);
    if (request->kind == EGRESS_CONNECT && request->port &&
        (passage->is_named || passage->has_address))
        return begin_connection(passage);

    memcpy(host, request->host, sizeof(request->host));
    struct wire_buffer frame = report_begin(&passage->subject, "lookup", &(struct verdict){false});
    report_send(&passage->subject, &frame, NULL);
    if (request->kind == EGRESS_LOOK_UP)
        send(passage->guest.watch.fd, "0", 1, MSG_NOSIGNAL);
    return PASSAGE_FAILS;
}

void passage_report_end(struct passage *passage, bool is_reset)
{
    http_filter_destroy(passage->http);
    passage->http = NULL;
    if (!passage->is_open)
        return;

    struct wire_buffer frame = report_begin(&passage->subject, "egress_end", NULL);
    wire_add_text(&frame, "outcome", is_reset ? "reset" : "closed");
    wire_add_number(&frame, "sent_bytes", passage->up.total_bytes);
    wire_add_number(&frame, "received_bytes", passage->down.total_bytes);
    report_send(&passage->subject, &frame, passage->advice);
    passage->is_open = false;
}

static void end_passage(struct passage *passage, bool is_reset)
{
    struct gateway *gateway = passage->gateway;

    passage_report_end(passage, is_reset);
    leg_close(&passage->server, &gateway->reactor, is_reset);
    leg_close(&passage->guest, &gateway->reactor, is_reset);
    BIO_free(passage->certificates);
    LIST_REMOVE(passage, link);
    gateway->finished_count++;
    free(passage);
}

static void advance(struct passage *passage)
{
    enum passage_step step = PASSAGE_MOVES;

    for (unsigned i = 0; i < STEPS_PER_TURN && step == PASSAGE_MOVES; i++)
        step = passage->state == PASSAGE_ASKING    ? take_request(passage)
               : passage->state < PASSAGE_SNIFFING ? dial_step(passage)
                                                   : carry_step(passage);
    /* Watching a socket anew makes an edge, unless it would wait too; and then the other may not.
     */
    if (step == PASSAGE_MOVES) {
        reactor_change(&passage->gateway->reactor, &passage->guest.watch, EDGES);
        if (passage->server.watch.fd >= 0)
            reactor_change(&passage->gateway->reactor, &passage->server.watch, EDGES);
    } else if (step != PASSAGE_WAITS) {
        end_passage(passage, step == PASSAGE_FAILS);
    }
}

static void on_guest(struct fd_watch *watch)
{
    advance(CONTAINER_OF(watch, struct passage, guest.watch));
}

static void on_server(struct fd_watch *watch)
{
    advance(CONTAINER_OF(watch, struct passage, server.watch));
}

void passage_start(struct gateway *gateway, int fd)
{
    struct passage *passage = malloc(sizeof(*passage));

    if (!passage) {
        close_fd(&fd);
        gateway->finished_count++;
        return;
    }
    memset(passage, 0, offsetof(struct passage, buffers));
    passage->gateway = gateway;
    passage->guest = (struct leg){{-1, on_guest}, true, {fd}, .first_byte = -1};
    passage->server = (struct leg){{-1, on_server}, .first_byte = -1};
    passage->subject.reports_fd = gateway->reports_fd;
    passage->up.bytes = passage->buffers[0];
    passage->down.bytes = passage->buffers[1];
    LIST_INSERT_HEAD(&gateway->passages, passage, link);
    if (reactor_watch(&gateway->reactor, &passage->guest.watch, fd, EDGES) < 0)
        end_passage(passage, true);
}

void passages_wake(struct gateway *gateway)
{
    for (struct passage *passage = LIST_FIRST(&gateway->passages), *next; passage; passage = next) {
        next = LIST_NEXT(passage, link);
        if (passage->state == PASSAGE_RESOLVING || passage->state == PASSAGE_FINDING_PROXY)
            advance(passage);
    }
}

/* One that is not being read cannot come under rules that need it read. */
static bool may_go_on(const struct passage *passage)
{
    const struct judge *judge = &passage->gateway->judge;
    const char *carried = passage->carried_name[0] ? passage->carried_name : NULL;

    if (passage->state == PASSAGE_ASKING || passage->state >= PASSAGE_PARTING)
        return true;
    if (!judge_passage(passage).allows)
        return false;
    if (passage->http)
        return http_filter_may_go_on(passage->http);
    if (passage->state != PASSAGE_RAW)
        return true;
    return passage->is_named ? !passage_is_inspected(passage)
                             : !judge_reserves(judge, carried, passage->subject.port);
}

void passages_judge_again(struct gateway *gateway)
{
    for (struct passage *passage = LIST_FIRST(&gateway->passages), *next; passage; passage = next) {
        next = LIST_NEXT(passage, link);
        if (may_go_on(passage))
            continue;
        passage_fail(passage, "closed a connection to %s, which the new rules do not allow",
                     passage->subject.host);
        if (!passage->is_open)
            passage_report_verdict(passage, &(struct verdict){false});
        end_passage(passage, true);
    }
}
