/* Finds out what the guest speaks, checks the name in that, and moves the bytes both ways. */
#include "host/egress/passage.h"

#include <string.h>
#include <sys/socket.h>

static enum passage_step stalled(struct passage *passage, const struct leg *leg)
{
    if (errno == EAGAIN)
        return PASSAGE_WAITS;
    if (errno != EPROTO)
        return PASSAGE_FAILS;
    return passage_fail(passage, "TLS with %s failed, %s: %s; %s", passage->subject.host,
                        leg->is_guest ? "on the guest's side" : "on the server's side",
                        leg->failure ? leg->failure : "no reason was given",
                        leg->is_guest ? "the program must speak HTTP/1.1, and trust $SSL_CERT_FILE"
                                      : "for a private CA, set SSL_CERT_FILE on the host");
}

static enum passage_step fill(struct passage *passage, struct leg *leg, struct flow *flow,
                              size_t most_bytes)
{
    if (flow->start == flow->end)
        flow->start = flow->end = 0;
    if (flow->has_ended || flow->end == most_bytes)
        return PASSAGE_WAITS;

    ssize_t length = leg_read(leg, flow->bytes + flow->end, most_bytes - flow->end);
    if (length < 0)
        return stalled(passage, leg);
    if (flow == &passage->down && passage->http)
        http_filter_watch(passage->http, flow->bytes + flow->end, (size_t)length);
    if (flow == &passage->up && passage->state == PASSAGE_RAW &&
        first_line_scan(&passage->line, flow->bytes + flow->end, (size_t)length) == LINE_HTTP)
        return passage_fail(passage, "refused a request to %s, whose first line came in pieces",
                            passage->subject.host);
    flow->has_ended = length == 0;
    flow->end += (size_t)length;
    flow->total_bytes += (size_t)length;
    return PASSAGE_MOVES;
}

static enum passage_step drain(struct passage *passage, struct flow *flow, struct leg *leg,
                               bool is_cut)
{
    if (flow->start < flow->end) {
        ssize_t length = leg_write(leg, flow->bytes + flow->start, flow->end - flow->start);

        if (length < 0 && !leg->is_guest && (errno == EPIPE || errno == ECONNRESET)) {
            passage->server_is_deaf = true;
            return PASSAGE_MOVES;
        }
        if (length < 0)
            return stalled(passage, leg);
        flow->start += (size_t)length;
        return PASSAGE_MOVES;
    }
    if (!flow->has_ended || flow->is_finished)
        return PASSAGE_WAITS;
    /* Whether a server that has gone took all of it, the other direction tells. */
    if (leg_finish(leg, is_cut) < 0 && errno != ENOTCONN)
        return stalled(passage, leg);
    flow->is_finished = true;
    return PASSAGE_MOVES;
}

static enum passage_step both(enum passage_step first, enum passage_step second)
{
    return first == PASSAGE_FAILS || second == PASSAGE_FAILS ? PASSAGE_FAILS
           : first == PASSAGE_MOVES                          ? first
                                                             : second;
}

static enum passage_step begin_http(struct passage *passage)
{
    const struct gateway *gateway = passage->gateway;
    bool is_to_proxy = passage->proxy == &gateway->proxies.for_http;
    struct http_setting setting = {&gateway->judge,
                                   &passage->subject,
                                   passage->is_named,
                                   passage->server.tls != NULL,
                                   gateway->secrets,
                                   gateway->secret_count,
                                   is_to_proxy ? passage->proxy->headers : NULL};

    passage->state = PASSAGE_HTTP;
    return (passage->http = http_filter_create(&setting)) ? PASSAGE_MOVES : PASSAGE_FAILS;
}

static enum passage_step end_tls(struct passage *passage)
{
    struct tls_keys *keys = &passage->gateway->keys;

    passage->guest.first_byte = TLS_HANDSHAKE;
    passage->up.end = passage->up.total_bytes = 0;
    if (!leg_start_tls(&passage->guest, tls_towards_guest(keys, passage->subject.host)) ||
        !leg_start_tls(&passage->server, tls_towards_server(keys, passage->subject.host)))
        return passage_fail(passage, "cannot set up TLS for %s", passage->subject.host);
    return begin_http(passage);
}

static enum passage_step check_hello(struct passage *passage)
{
    struct gateway *gateway = passage->gateway;
    const char *host = passage->subject.host;
    char *name = passage->carried_name;
    enum hello_result result =
        tls_read_hello(&gateway->keys, passage->up.bytes, passage->up.end, name);

    if (result == HELLO_INCOMPLETE)
        return PASSAGE_WAITS;
    if (result == HELLO_MALFORMED)
        return passage_fail(passage, "refused TLS to %s, whose ClientHello is malformed", host);
    if (passage->is_named ? strcmp(name, host) != 0
                          : name[0] && judge_reserves(&gateway->judge, name, passage->subject.port))
        return passage_fail(passage, "refused TLS to %s, which asked for %s", host,
                            name[0] ? name : "no name");
    passage->line.kind = LINE_OTHER;
    passage->state = PASSAGE_RAW;
    return PASSAGE_MOVES;
}

/* On the web's ports, a stream that only a server would take for HTTP must not pass unread. */
static bool is_for_web_only(const struct passage *passage)
{
    uint16_t port = passage->subject.port;

    return port == HTTP_PORT || port == HTTPS_PORT || passage_is_inspected(passage);
}

static enum passage_step settle_kind(struct passage *passage)
{
    const struct flow *up = &passage->up;
    bool is_to_proxy = passage->proxy == &passage->gateway->proxies.for_http;
    bool is_tls = !is_to_proxy && first_bytes_may_be_tls(up->bytes, up->end);

    if (is_tls && passage_is_inspected(passage))
        return up->end == 1 ? end_tls(passage) : PASSAGE_FAILS;
    if (is_tls)
        return check_hello(passage);
    passage->line = (struct first_line){0};

    enum line_kind kind = first_line_scan(&passage->line, up->bytes, up->end);
    if (kind == LINE_HTTP || (up->end > 0 && is_for_web_only(passage)))
        return begin_http(passage);
    /* A whole message that is unclear goes, as its sender may wait for the answer. See fill(). */
    if (kind == LINE_UNCLEAR && passage->guest.chunks.in_left > 0 && up->end < CHUNK_DATA_BYTES)
        return PASSAGE_WAITS;
    passage->state = PASSAGE_RAW;
    return PASSAGE_MOVES;
}

/* Where TLS may be ended, one byte is read, since OpenSSL has to read that again. */
static enum passage_step sniff(struct passage *passage)
{
    size_t most_bytes = passage_is_inspected(passage) ? passage->up.end + 1 : CHUNK_DATA_BYTES;
    enum passage_step step =
        fill(passage, &passage->guest, &passage->up, min_u64(most_bytes, CHUNK_DATA_BYTES));

    if (step != PASSAGE_MOVES)
        return step;
    step = settle_kind(passage);
    if (step == PASSAGE_WAITS && (passage->up.has_ended || passage->up.end == CHUNK_DATA_BYTES))
        return PASSAGE_FAILS;
    return step == PASSAGE_WAITS ? PASSAGE_MOVES : step;
}

static enum passage_step refuse_request(struct passage *passage)
{
    struct http_filter *http = passage->http;

    if (!http->refusal_status)
        return PASSAGE_FAILS;
    leg_close(&passage->server, &passage->gateway->reactor, false);
    passage->parting = (struct flow){.end = http->output_bytes, .bytes = http->output};
    passage->state = PASSAGE_PARTING;
    return PASSAGE_MOVES;
}

static enum passage_step pass_requests(struct passage *passage)
{
    struct http_filter *http = passage->http;
    struct flow *up = &passage->up;
    struct flow output = {passage->output_start, http->output_bytes, .bytes = http->output};

    if (output.start < output.end) {
        enum passage_step step = drain(passage, &output, &passage->server, false);

        passage->output_start = output.start;
        return step;
    }
    if (http->is_tunnel || up->start == up->end)
        return drain(passage, up, &passage->server, passage->guest.was_cut);
    /* No answer is to come, so the next request would wait for ever. */
    if (passage->down.has_ended && !http->is_sending) {
        up->start = up->end;
        return PASSAGE_MOVES;
    }

    ssize_t taken = http_filter_take(http, up->bytes + up->start, up->end - up->start);
    if (taken < 0)
        return refuse_request(passage);
    passage->output_start = 0;
    up->start += (size_t)taken;
    return taken > 0 || http->output_bytes > 0 ? PASSAGE_MOVES : PASSAGE_WAITS;
}

/* The guest's bytes are read to their end, or closing would reset it before it has its answer. */
static enum passage_step part(struct passage *passage)
{
    struct flow *last =
        passage->down.start < passage->down.end ? &passage->down : &passage->parting;

    passage->parting.has_ended = true;
    passage->up.start = passage->up.end;

    enum passage_step step = drain(passage, last, &passage->guest, false);
    step = both(step, fill(passage, &passage->guest, &passage->up, CHUNK_DATA_BYTES));
    return passage->parting.is_finished && passage->up.has_ended ? PASSAGE_ENDS : step;
}

static enum passage_step pass_up(struct passage *passage)
{
    if (passage->state == PASSAGE_SNIFFING)
        return sniff(passage);

    enum passage_step step = fill(passage, &passage->guest, &passage->up, CHUNK_DATA_BYTES);
    if (step == PASSAGE_FAILS)
        return step;
    return both(step, passage->http ? pass_requests(passage)
                                    : drain(passage, &passage->up, &passage->server, false));
}

static enum passage_step discard_up(struct passage *passage)
{
    ssize_t length = recv(passage->guest.watch.fd, passage->up.bytes, CHUNK_DATA_BYTES, 0);

    return length > 0                      ? PASSAGE_MOVES
           : length < 0 && errno == EAGAIN ? PASSAGE_WAITS
                                           : PASSAGE_FAILS;
}

/* Were the guest's socket closed while it still writes, it could lose what it has yet to read. */
static enum passage_step reset_guest(struct passage *passage)
{
    passage_report_end(passage, true);
    leg_close(&passage->server, &passage->gateway->reactor, true);
    shutdown(passage->guest.watch.fd, SHUT_WR);
    passage->state = PASSAGE_RESETTING;
    return PASSAGE_MOVES;
}

/* What a server sent before it reset the connection still goes to the guest. */
static enum passage_step pass_down(struct passage *passage)
{
    struct flow *down = &passage->down;
    bool may_begin_tls = passage->state == PASSAGE_SNIFFING && passage_is_inspected(passage);
    enum passage_step step = PASSAGE_WAITS;

    if (!may_begin_tls && down->start == down->end)
        step = fill(passage, &passage->server, down, CHUNK_DATA_BYTES);
    if (step == PASSAGE_FAILS || (down->has_ended && passage->server_is_deaf))
        return reset_guest(passage);
    return both(step, drain(passage, down, &passage->guest, passage->server.was_cut));
}

/* While its socket is not being read, only this shows that a guest has gone. */
static bool is_deserted(const struct passage *passage)
{
    const struct flow *up = &passage->up;

    return !passage->down.is_finished && (up->has_ended || up->start < up->end) &&
           send(passage->guest.watch.fd, "", 0, MSG_NOSIGNAL) < 0;
}

enum passage_step carry_step(struct passage *passage)
{
    if (passage->state == PASSAGE_PARTING)
        return part(passage);
    if (passage->state == PASSAGE_RESETTING)
        return discard_up(passage);

    enum passage_step step = pass_down(passage);
    if (step == PASSAGE_FAILS || passage->state == PASSAGE_RESETTING)
        return step;
    step = both(step, passage->server_is_deaf ? discard_up(passage) : pass_up(passage));
    if (passage->up.is_finished && passage->down.is_finished)
        return PASSAGE_ENDS;
    return step == PASSAGE_WAITS && is_deserted(passage) ? PASSAGE_FAILS : step;
}

enum passage_step carry_begin(struct passage *passage)
{
    bool is_checked =
        passage->is_named || judge_reserves(&passage->gateway->judge, NULL, passage->subject.port);

    passage->line.kind = is_checked ? LINE_UNCLEAR : LINE_OTHER;
    passage->state = is_checked ? PASSAGE_SNIFFING : PASSAGE_RAW;
    return PASSAGE_MOVES;
}
