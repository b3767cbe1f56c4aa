/*
 * The relay's parsers of streams. Each input goes to all of them, in pieces whose size its first
 * byte sets: as a request to the relay, as chunks, and as HTTP under rules and with a secret. A
 * zero byte switches from the guest's side of that to the server's, and back. What the server would
 * get is checked with no help from llhttp.
 */
#include "fuzz/common/input.h"
#include "fuzz/common/oracle.h"
#include "host/egress/passage.h"
#include "host/lib/guest_config.h"

#include <fcntl.h>

#define INPUT_MAX_BYTES (16 * KIB)
#define SECRET          "k9!Zq#7w"

static struct gateway gateway;

/* No connection can be made: the one name is allowed on no port that an input may ask for. */
static void set_up(void)
{
    struct wire_buffer rules = {0};
    struct error err;

    wire_begin(&rules, FRAME_OK);
    wire_add_text(&rules, "allow", "GET,POST,HEAD https://a.test/ok/*");
    wire_add_text(&rules, "deny", "https://a.test/ok/no*");

    struct frame frame = buffered_frame(&rules);
    gateway.reports_fd = open("/dev/null", O_WRONLY | O_CLOEXEC);
    gateway.keys.seed = "seed";
    gateway.lookups.channel.fd = -1;
    require(reactor_open(&gateway.reactor, &err) == 0 &&
                judge_load(&gateway.judge, &frame, &err) == 0 &&
                secret_parse("K@a.test=" SECRET, &gateway.secrets[gateway.secret_count++], &err) ==
                    0,
            "the relay cannot be set up");
    wire_buffer_free(&rules);
}

static void try_request(const uint8_t *data, size_t size_bytes, size_t piece_bytes)
{
    struct egress_request request = {0};
    int ends[2];

    memcpy(&request, data, min_u64(size_bytes, sizeof(request)));
    request.port &= 0xff;
    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0, "no sockets");
    passage_start(&gateway, ends[0]);
    write(ends[1], &request, piece_bytes);
    reactor_turn(&gateway.reactor, 0);
    write(ends[1], (char *)&request + piece_bytes, sizeof(request) - piece_bytes);
    while (reactor_turn(&gateway.reactor, 0))
        continue;
    require(LIST_EMPTY(&gateway.passages), "a request that no rule allows goes on");
    close(ends[1]);
}

static void try_chunks(const uint8_t *data, size_t size_bytes, size_t piece_bytes)
{
    static uint8_t expected[INPUT_MAX_BYTES], got[INPUT_MAX_BYTES + UINT8_MAX + 1];
    size_t expected_bytes = 0, got_bytes = 0;
    bool has_end = false;
    ssize_t length = -1;
    int ends[2];

    for (size_t at = 0; !has_end && at + sizeof(uint32_t) <= size_bytes;) {
        uint32_t claimed;

        memcpy(&claimed, data + at, sizeof(claimed));
        at += sizeof(claimed);
        size_t present = min_u64(claimed, size_bytes - at);
        memcpy(expected + expected_bytes, data + at, present);
        expected_bytes += present;
        at += present;
        has_end = claimed == 0;
    }
    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0, "no sockets");

    struct chunks chunks = {ends[0]};
    size_t split = min_u64(piece_bytes, size_bytes);
    for (int part = 0; part < 2; part++) {
        write(ends[1], part ? data + split : data, part ? size_bytes - split : split);
        if (part)
            close(ends[1]);
        while ((length = chunks_read(&chunks, got + got_bytes, piece_bytes)) > 0)
            got_bytes += (size_t)length;
    }
    require(got_bytes == expected_bytes && memcmp(got, expected, got_bytes) == 0 &&
                (length == 0) == has_end,
            "chunks are misread");
    close(ends[0]);
}

/* Returns where the head ends. */
static const char *check_head(const char *head, size_t length)
{
    const char *end = memmem(head, length, "\r\n\r\n", strlen("\r\n\r\n"));
    unsigned hosts = 0, lengths = 0;

    require(end && !memchr(head, '\0', (size_t)(end - head)), "a head is cut short");

    AUTO_FREE char *text = strndup(head, (size_t)(end - head) + 2);
    char *rest = text, *line = strsep(&rest, "\n"), *path = strchr(line, ' ') + 1;
    require(!strstr(line, SECRET), "a secret is in a request's line");
    path[strcspn(path, " ?")] = '\0';
    require(
        (skip_prefix(line, "GET ") || skip_prefix(line, "POST ") || skip_prefix(line, "HEAD ")) &&
            skip_prefix(path, "/ok/") && !skip_prefix(path, "/ok/no") && !strstr(path, "/../"),
        "a request passes that the rules refuse");
    while (*(line = strsep(&rest, "\n"))) {
        require(strchr(line, '\r') == strchr(line, '\0') - 1 &&
                    strcspn(line, " \t") > strcspn(line, ":"),
                "a header's line could be read in two ways");
        lengths += strncasecmp(line, "content-length:", 15) == 0 ||
                   strncasecmp(line, "transfer-encoding:", 18) == 0;
        if (strncasecmp(line, "host:", strlen("host:")) == 0)
            require(hosts++ == 0 && strncasecmp(line + strlen("host: "), "a.test", 6) == 0 &&
                        strchr(":. \t\r", line[strlen("host: a.test")]),
                    "a request names another host");
    }
    require(hosts == 1 && lengths <= 1, "a request's host or length is unclear");
    return end;
}

static bool take_all(struct http_filter *filter, const char *bytes, size_t length)
{
    while (length > 0 && !filter->is_tunnel) {
        bool was_sending = filter->is_sending;
        ssize_t taken = http_filter_take(filter, bytes, length);
        const char *body = filter->output, *end = body + filter->output_bytes;

        if (taken >= 0 && !was_sending && end > body)
            body = check_head(body, filter->output_bytes);
        require((taken < 0 && !filter->refusal_status) ||
                    !memmem(body, (size_t)(end - body), SECRET, strlen(SECRET)),
                "a secret is in a body, or goes back to the guest");
        if (taken <= 0)
            return taken == 0;
        bytes += taken;
        length -= (size_t)taken;
    }
    return true;
}

static void try_http(const char *bytes, size_t size_bytes, size_t piece_bytes)
{
    struct egress_subject subject = {gateway.reports_fd, 1, "a.test", HTTPS_PORT};
    struct http_setting setting = {&gateway.judge, &subject, true, true, gateway.secrets, 1};
    struct http_filter *filter = http_filter_create(&setting);
    bool is_guests = true, goes_on = true;

    while (goes_on && size_bytes > 0) {
        size_t length = strnlen(bytes, min_u64(piece_bytes, size_bytes));

        if (is_guests)
            goes_on = take_all(filter, bytes, length);
        else
            http_filter_watch(filter, bytes, length);
        is_guests ^= length == 0;
        bytes += max_u64(length, 1);
        size_bytes -= max_u64(length, 1);
    }
    http_filter_destroy(filter);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    if (size_bytes == 0 || size_bytes > INPUT_MAX_BYTES ||
        memmem(data, size_bytes, SECRET, strlen(SECRET)))
        return -1;
    if (!gateway.judge.rules)
        set_up();

    size_t piece_bytes = data[0] + 1U;
    try_request(data + 1, size_bytes - 1, piece_bytes);
    try_chunks(data + 1, size_bytes - 1, piece_bytes);
    try_http((const char *)data + 1, size_bytes - 1, piece_bytes);
    return 0;
}
