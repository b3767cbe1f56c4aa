/*
 * The relay's parsers of short texts. Each input goes to all of them: as a rule, a secret, a proxy
 * and its exceptions, a name, a path, a stream's first bytes, and a DNS question.
 */
#include "fuzz/common/input.h"
#include "fuzz/common/oracle.h"
#include "guest/init/dns_question.h"
#include "host/egress/passage.h"
#include "host/lib/guest_config.h"

#include <arpa/inet.h>

#define INPUT_MAX_BYTES 1200

static void try_rule(const char *text, bool denies)
{
    struct request_line line = {"a.test", HTTPS_PORT, true, "GET", "/a/b"};
    struct site_rule rule;
    struct judge judge = {&rule, 1};
    struct error err;

    if (site_rule_parse(text, denies, &rule, &err) < 0)
        return;
    require(!strpbrk(text, "\r\n\033"), "a rule has a control character");
    require(rule.kind != SITE_ADDRESS || !strchr(text, ','),
            "a rule could add to the monitor's flag");

    bool allows =
        judge_name(&judge, line.name, line.port).allows || judge_request(&judge, &line).allows;
    require(!allows || (!denies && (strcasestr(text, "test") || strstr(text, "public"))),
            "a rule allows what it does not name");
}

static void try_name(const char *text, size_t length)
{
    char name[EGRESS_NAME_BYTES];
    struct in_addr address;

    require(!site_name_tidy(text, length, name) || !inet_aton(name, &address),
            "a resolver would take a name for an address");
}

static void try_path(const char *text, bool is_thorough)
{
    AUTO_FREE char *path = NULL;

    require(asprintf(&path, "/%s", text) > 0, "out of memory");
    path_normalise(path, is_thorough);
    path_is_ambiguous(path);

    AUTO_FREE char *again = strdup(path);
    path_normalise(again, is_thorough);
    require(path[0] == '/' && !strstr(path, "/../") && !strstr(path, "/./") && !strstr(path, "//"),
            "a path is not normal");
    require(is_thorough || strchr(text, '%') || strcmp(path, again) == 0, "a normal path changes");
}

static void try_first_bytes(const char *bytes, size_t length)
{
    struct first_line whole = {0}, halves = {0};

    first_bytes_may_be_tls(bytes, length);
    first_line_scan(&halves, bytes, length / 2);
    require(first_line_scan(&whole, bytes, length) ==
                first_line_scan(&halves, bytes + length / 2, length - length / 2),
            "a line in pieces is another line");
}

static void try_proxy(const char *text)
{
    static struct proxies proxies;
    struct wire_buffer buffer = {0};
    const uint8_t address[16] = {0x20, 1};
    struct error err;

    wire_begin(&buffer, FRAME_OK);
    wire_add_text(&buffer, "https_proxy", text);
    wire_add_text(&buffer, "no_proxy", text);

    struct frame frame = buffered_frame(&buffer);
    proxies = (struct proxies){0};
    if (proxies_read(&proxies, &frame, &err) == 0)
        require(strcspn(proxies.for_rest.headers, "\r\n") + 2 >= strlen(proxies.for_rest.headers),
                "a proxy's login is more than a line");
    proxies.for_rest.host[0] = 'p';
    proxies_choose(&proxies, "a.test", NULL, HTTPS_PORT);
    proxies_choose(&proxies, "2001::", address, HTTPS_PORT);
    wire_buffer_free(&buffer);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    AUTO_FREE char *text = strndup((const char *)data, size_bytes);
    struct dns_question question;
    struct secret secret;
    struct error err;

    if (size_bytes > INPUT_MAX_BYTES)
        return -1;
    try_rule(text, false);
    try_rule(text, true);
    if (secret_parse(text, &secret, &err) == 0)
        require(secret.site.name[0] && secret.value <= text + strlen(text), "a secret has no host");
    try_proxy(text);
    try_name((const char *)data, size_bytes);
    try_path(text, false);
    try_path(text, true);
    try_first_bytes((const char *)data, size_bytes);
    if (dns_question_read(data, size_bytes, &question))
        require(question.length <= size_bytes && strlen(question.name) < sizeof(question.name),
                "a question ends past its message");
    return 0;
}
