/* Judges the head of a request, and writes the one that the server gets. */
#include "host/egress/http_filter.h"

#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#define BASIC_SCHEME      "Basic "
#define CREDENTIALS_BYTES (16 * KIB)

struct http_header {
    const char *name, *value;
};

/* Start with a zeroed header. Returns false after the last. */
static bool next_header(const struct http_filter *filter, struct http_header *header)
{
    const char *end = filter->head + filter->head_bytes;

    header->name = strchr(header->value ? header->value : filter->head, '\0') + 1;
    header->value = header->name < end ? strchr(header->name, '\0') + 1 : end;
    return header->value < end;
}

static bool is_named(const struct http_header *header, const char *name)
{
    return strcasecmp(header->name, name) == 0;
}

static size_t trimmed_length(const char *value)
{
    size_t length = strlen(value);

    while (length > 0 && (value[length - 1] == ' ' || value[length - 1] == '\t'))
        length--;
    return length;
}

static bool value_is(const struct http_header *header, const char *word)
{
    return trimmed_length(header->value) == strlen(word) &&
           strncasecmp(header->value, word, strlen(word)) == 0;
}

static bool output_text(struct http_filter *filter, const char *text)
{
    return http_output(filter, text, strlen(text));
}

static bool host_is_right(const struct http_setting *setting, const char *value)
{
    const struct egress_subject *subject = setting->subject;
    size_t length = trimmed_length(value), name_length = min_u64(strcspn(value, ":"), length);
    char name[EGRESS_NAME_BYTES], port[sizeof(":65535")];
    bool is_name = site_name_tidy(value, name_length, name);

    if (!setting->is_named)
        return is_name ? !judge_reserves(setting->judge, name, subject->port)
                       : strspn(value, "0123456789abcdefABCDEF.:[]") == length;
    snprintf(port, sizeof(port), ":%u", subject->port);
    return is_name && strcmp(name, subject->host) == 0 &&
           (name_length == length ||
            (length - name_length == strlen(port) && skip_prefix(value + name_length, port)));
}

static bool is_limited(const struct http_setting *setting)
{
    return setting->is_named &&
           judge_limits(setting->judge, setting->subject->host, setting->subject->port);
}

/* A server may let these replace the method, the path or the host that were judged. */
static bool overrides(const struct http_header *header)
{
    static const char *const names[] = {"x-http-method-override", "x-http-method",
                                        "x-method-override", "x-original-url", "x-rewrite-url"};

    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        if (is_named(header, names[i]))
            return true;
    }
    return false;
}

static bool check_headers(struct http_filter *filter, unsigned *hosts)
{
    unsigned lengths = 0;

    filter->is_chunked = filter->asks_for_tunnel = false;
    for (struct http_header header = {0}; next_header(filter, &header);) {
        bool is_coding = is_named(&header, "transfer-encoding");

        lengths += is_coding || is_named(&header, "content-length");
        if (lengths > 1 ||
            (is_coding && (!value_is(&header, "chunked") || filter->requests.http_minor == 0)))
            return http_refuse(filter, HTTP_STATUS_BAD_REQUEST, "its length is ambiguous");
        if (!header.name[0] || strpbrk(header.name, " \t"))
            return http_refuse(filter, HTTP_STATUS_BAD_REQUEST, "a header's name is malformed");
        if (is_named(&header, "host") &&
            (++*hosts > 1 || !host_is_right(&filter->setting, header.value)))
            return http_refuse(filter, HTTP_STATUS_MISDIRECTED_REQUEST,
                               "its Host names another site");
        if (overrides(&header) && is_limited(&filter->setting))
            return http_refuse(filter, HTTP_STATUS_FORBIDDEN,
                               "a header would override its method or path");
        filter->is_chunked |= is_coding;
        filter->asks_for_tunnel |= is_named(&header, "upgrade") && value_is(&header, "websocket");
    }
    return true;
}

struct verdict http_judge(const struct http_filter *filter)
{
    const struct http_setting *setting = &filter->setting;
    const struct egress_subject *subject = setting->subject;
    struct request_line line = {subject->host, subject->port, setting->is_tls, filter->method,
                                filter->path};

    return setting->is_named ? judge_request(setting->judge, &line) : (struct verdict){true};
}

static bool check_rules(struct http_filter *filter)
{
    const struct egress_subject *subject = filter->setting.subject;
    struct verdict verdict = http_judge(filter);
    bool is_tls = filter->setting.is_tls;
    char request[ADVICE_BYTES], port[sizeof(":65535")] = "";

    snprintf(filter->rule, sizeof(filter->rule), "%s", verdict.rule ? verdict.rule : "");
    if (verdict.allows)
        return true;
    if (subject->port != (is_tls ? HTTPS_PORT : HTTP_PORT))
        snprintf(port, sizeof(port), ":%u", subject->port);
    /* The user may paste this into a shell. */
    size_t quotable = min_u64(strcspn(filter->path, "'\\"), ADVICE_BYTES / 4);
    snprintf(request, sizeof(request), "'%s http%s://%s%s%.*s%s'", filter->method,
             is_tls ? "s" : "", subject->host, port, (int)quotable, filter->path,
             filter->path[quotable] ? "*" : "");
    filter->refusal_status = HTTP_STATUS_FORBIDDEN;
    advise(filter->advice, request, &verdict, request);
    return false;
}

static bool check_request(struct http_filter *filter, unsigned *hosts)
{
    const llhttp_t *parser = &filter->requests;
    const char *target = filter->head;
    size_t length = strcspn(target, "?");

    snprintf(filter->method, sizeof(filter->method), "%s", llhttp_method_name(parser->method));
    if (parser->http_major != 1 || filter->head_bytes == 0 || target[0] != '/' ||
        strpbrk(target, "#\t"))
        return http_refuse(filter, HTTP_STATUS_BAD_REQUEST, "it is not HTTP/1 with a plain path");
    if (length >= sizeof(filter->path))
        return http_refuse(filter, HTTP_STATUS_URI_TOO_LONG, "its path is over the limit of 8 KiB");
    *(char *)mempcpy(filter->path, target, length) = '\0';
    path_normalise(filter->path, false);
    if (is_limited(&filter->setting) && path_is_ambiguous(filter->path))
        return http_refuse(filter, HTTP_STATUS_FORBIDDEN, "its path hides a .. or a %00");
    /* The first would lead anywhere, and the second would echo a secret. */
    if (parser->method == HTTP_CONNECT || parser->method == HTTP_TRACE)
        return http_refuse(filter, HTTP_STATUS_FORBIDDEN, "CONNECT and TRACE never pass");
    return check_headers(filter, hosts) && check_rules(filter);
}

/* The secret whose placeholder `text` begins with, if it is for this server. */
static const struct secret *secret_at(const struct http_setting *setting, const char *text)
{
    for (size_t i = 0; setting->is_tls && i < setting->secret_count; i++) {
        const struct secret *secret = &setting->secrets[i];

        if (*text == secret->placeholder[0] && skip_prefix(text, secret->placeholder) &&
            site_rule_has_name(&secret->site, setting->subject->host) &&
            site_rule_has_port(&secret->site, setting->subject->port))
            return secret;
    }
    return NULL;
}

static bool output_with_secrets(struct http_filter *filter, const char *text)
{
    while (*text) {
        const struct secret *secret = secret_at(&filter->setting, text);

        if (!(secret ? output_text(filter, secret->value) : http_output(filter, text, 1)))
            return false;
        filter->secrets_used += secret != NULL;
        text += secret ? strlen(secret->placeholder) : 1;
    }
    return true;
}

/* RFC 7617. Returns false, and has written nothing, unless the credentials held a placeholder. */
static bool output_basic(struct http_filter *filter, const char *value)
{
    size_t start = filter->output_bytes, length = trimmed_length(value),
           scheme = strlen(BASIC_SCHEME);
    unsigned char plain[CREDENTIALS_BYTES] = "", encoded[2 * CREDENTIALS_BYTES];
    unsigned used = filter->secrets_used;

    if (strncasecmp(value, BASIC_SCHEME, scheme) != 0 || length <= scheme ||
        length >= sizeof(plain) ||
        EVP_DecodeBlock(plain, (const unsigned char *)value + scheme, (int)(length - scheme)) < 0)
        return false;

    bool has_secret = output_with_secrets(filter, (char *)plain) && filter->secrets_used > used;
    length = filter->output_bytes - start;
    filter->output_bytes = start;
    if (has_secret && length < sizeof(plain)) {
        EVP_EncodeBlock(encoded, (unsigned char *)filter->output + start, (int)length);
        if (output_text(filter, BASIC_SCHEME) && output_text(filter, (char *)encoded))
            return true;
    }
    filter->output_bytes = start;
    filter->secrets_used = used;
    return false;
}

static bool output_header(struct http_filter *filter, const struct http_header *header)
{
    /* Any other protocol could carry requests that are not judged. */
    if ((is_named(header, "upgrade") && !value_is(header, "websocket")) ||
        is_named(header, "proxy-authorization"))
        return true;
    if (!output_text(filter, header->name) || !output_text(filter, ": "))
        return false;
    if (is_named(header, "host") || is_named(header, "connection")
            ? !output_text(filter, header->value)
            : !(is_named(header, "authorization") && output_basic(filter, header->value)) &&
                  !output_with_secrets(filter, header->value))
        return false;
    return output_text(filter, "\r\n");
}

/* The path goes as it came, unless it was matched: some servers sign it. */
static bool output_head(struct http_filter *filter, bool has_host)
{
    const struct http_setting *setting = &filter->setting;
    const char *host = setting->subject->host, *proxy_headers = setting->proxy_headers;
    bool is_normalised = is_limited(setting);
    bool fits =
        output_text(filter, filter->method) && output_text(filter, " ") &&
        (!proxy_headers || (output_text(filter, "http://") && output_text(filter, host))) &&
        output_text(filter, is_normalised ? filter->path : filter->head) &&
        output_text(filter, is_normalised ? strchrnul(filter->head, '?') : "") &&
        output_text(filter, filter->requests.http_minor ? " HTTP/1.1\r\n" : " HTTP/1.0\r\n") &&
        output_text(filter, proxy_headers ? proxy_headers : "");

    if (!has_host && setting->is_named)
        fits = fits && output_text(filter, "Host: ") && output_text(filter, host) &&
               output_text(filter, "\r\n");
    for (struct http_header header = {0}; fits && next_header(filter, &header);)
        fits = output_header(filter, &header);
    return fits && output_text(filter, "\r\n") && filter->output_bytes <= 2 * HTTP_HEAD_BYTES;
}

bool http_head_pass(struct http_filter *filter)
{
    unsigned hosts = 0;

    if (!check_request(filter, &hosts))
        return false;
    return output_head(filter, hosts > 0) ||
           http_refuse(filter, HTTP_STATUS_REQUEST_HEADER_FIELDS_TOO_LARGE, "its head is too long");
}
