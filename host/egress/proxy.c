#include "host/egress/proxy.h"

#include "base/units.h"
#include "protocol/hex.h"

#include <arpa/inet.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>

/* As curl has it. */
#define DEFAULT_PROXY_PORT 1080

bool address_from_text(const char *text, uint8_t address[16])
{
    struct in_addr ipv4;

    if (inet_pton(AF_INET, text, &ipv4) != 1)
        return inet_pton(AF_INET6, text, address) == 1;
    address_from_ipv4(address, &ipv4);
    return true;
}

static void set_login(struct proxy *proxy, const char *login)
{
    unsigned char plain[PROXY_URL_BYTES];
    int length = 0;

    for (; *login; length++) {
        bool is_escaped = login[0] == '%' && login[1] &&
                          hex_parse((char[]){login[1], login[2], '\0'}, '\0', &plain[length], 1);

        if (!is_escaped)
            plain[length] = (unsigned char)*login;
        login += is_escaped ? 3 : 1;
    }

    char *end = stpcpy(proxy->headers, "Proxy-Authorization: Basic ");
    end += EVP_EncodeBlock((unsigned char *)end, plain, length);
    memcpy(end, "\r\n", sizeof("\r\n"));
}

/* [http://][USER:PASSWORD@]HOST[:PORT][/] */
static bool parse_proxy(const char *url, struct proxy *proxy)
{
    char copy[PROXY_URL_BYTES], *host = copy, *at, *port_text;
    uint64_t port = DEFAULT_PROXY_PORT;
    uint8_t address[16];
    struct error ignored;

    if (!memccpy(copy, skip_prefix(url, "http://") ?: url, '\0', sizeof(copy)) ||
        strstr(copy, "://"))
        return false;
    if ((at = strrchr(copy, '@'))) {
        *at = '\0';
        set_login(proxy, copy);
        host = at + 1;
    }
    *strchrnul(host, '/') = '\0';
    port_text = host;
    if (host[0] == '[' && (port_text = strchr(host, ']'))) {
        *port_text++ = '\0';
        host++;
    }
    if (!port_text || (strsep(&port_text, ":") && port_text &&
                       parse_number(port_text, 1, UINT16_MAX, &port, &ignored) < 0))
        return false;
    proxy->port = (uint16_t)port;
    if (!address_from_text(host, address))
        return site_name_tidy(host, strlen(host), proxy->host);
    address_format(address, proxy->host);
    return true;
}

/* The URL may hold a password, so no message repeats it. */
int proxies_read(struct proxies *proxies, const struct frame *frame, struct error *err)
{
    const char *for_http = frame_text(frame, "http_proxy"),
               *for_rest = frame_text(frame, "https_proxy");
    bool http_is_bad = for_http && !parse_proxy(for_http, &proxies->for_http);

    proxies->exceptions = frame_text(frame, "no_proxy") ?: "";
    if (http_is_bad || (for_rest && !parse_proxy(for_rest, &proxies->for_rest)))
        return error_config(err,
                            "%s is not http://[USER:PASSWORD@]HOST[:PORT], the only kind of "
                            "proxy that the relay can use; change or unset it",
                            http_is_bad ? "HTTP_PROXY" : "HTTPS_PROXY");
    return 0;
}

/* An entry is *, an address with or without /BITS, or a name, which covers those below it too. */
static bool is_exception(const char *entry, const char *host, const uint8_t *address, uint16_t port)
{
    struct site_rule rule;
    struct error ignored;

    if (strcmp(entry, "*") == 0)
        return true;
    if (site_rule_parse(entry + strspn(entry, "*."), true, &rule, &ignored) < 0 ||
        !site_rule_has_port(&rule, port))
        return false;
    if (rule.kind == SITE_ADDRESS)
        return address && !rule.address.any_public && rule_covers(&rule.address, address);
    for (const char *tail = host; *tail; tail += strcspn(tail, "."), tail += *tail == '.') {
        if (strcmp(tail, rule.name) == 0)
            return true;
    }
    return false;
}

const struct proxy *proxies_choose(const struct proxies *proxies, const char *host,
                                   const uint8_t *address, uint16_t port)
{
    const struct proxy *proxy =
        port == HTTP_PORT && !address ? &proxies->for_http : &proxies->for_rest;
    char entry[SITE_RULE_MAX_BYTES];

    if (!proxy->host[0])
        return NULL;
    for (const char *rest = proxies->exceptions; *(rest += strspn(rest, ", "));) {
        size_t length = strcspn(rest, ", ");

        snprintf(entry, sizeof(entry), "%.*s", (int)length, rest);
        if (is_exception(entry, host, address, port))
            return NULL;
        rest += length;
    }
    return proxy;
}
