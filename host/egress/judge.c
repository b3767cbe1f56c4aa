#include "host/egress/judge.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

int judge_load(struct judge *judge, const struct frame *frame, struct error *err)
{
    AUTO_FREE struct site_rule *rules = calloc((size_t)2 * SETTINGS_RULES_MAX, sizeof(*rules));
    size_t count = 0;

    if (!rules)
        return error_memory(err);
    /* Those that deny come first, so that the first match decides. */
    for (int denies = 1; denies >= 0; denies--) {
        const char *text = NULL;

        for (size_t i = 0;
             i < SETTINGS_RULES_MAX && (text = frame_next(frame, denies ? "deny" : "allow", text));
             i++) {
            if (site_rule_parse(text, denies, &rules[count++], err) < 0)
                return -1;
        }
    }
    free(judge->rules);
    judge->rules = rules;
    judge->rule_count = count;
    rules = NULL;
    return 0;
}

#define EACH_RULE(judge, rule)                                                                     \
    const struct site_rule *rule = (judge)->rules;                                                 \
    (rule) < (judge)->rules + (judge)->rule_count;                                                 \
    (rule)++

static struct verdict decided_by(const struct site_rule *rule)
{
    return (struct verdict){!rule->denies, rule->text};
}

struct verdict judge_name(const struct judge *judge, const char *name, uint16_t port)
{
    for (EACH_RULE(judge, rule)) {
        bool is_public = rule->kind == SITE_ADDRESS && rule->address.any_public && !rule->denies;
        bool is_about_it =
            is_public || (rule->kind != SITE_ADDRESS && site_rule_has_name(rule, name));
        bool has_port =
            port ? site_rule_has_port(rule, port) : !rule->denies || rule->address.port_last == 0;

        if (is_about_it && has_port && !(rule->denies && rule->kind == SITE_HTTP))
            return decided_by(rule);
    }
    return (struct verdict){false};
}

bool judge_lists(const struct judge *judge, const char *name, uint16_t port)
{
    for (EACH_RULE(judge, rule)) {
        if (!rule->denies && rule->kind != SITE_ADDRESS && site_rule_has_name(rule, name) &&
            site_rule_has_port(rule, port))
            return true;
    }
    return false;
}

static bool covers(const struct judge *judge, const struct site_rule *rule,
                   const uint8_t address[16])
{
    if (rule->kind != SITE_ADDRESS)
        return rule->kind == SITE_ALL;
    return rule->address.any_public ? address_is_public(&judge->own, address)
                                    : rule_covers(&rule->address, address);
}

struct verdict judge_address(const struct judge *judge, const uint8_t address[16], uint16_t port,
                             const struct verdict *named)
{
    static const uint8_t unspecified[16], unspecified_ipv4[16] = {[10] = 0xff, 0xff};

    /* Linux would connect to the loopback address, past any rule that denies that. */
    if (memcmp(address, unspecified, 16) == 0 || memcmp(address, unspecified_ipv4, 16) == 0)
        return (struct verdict){false};
    for (EACH_RULE(judge, rule)) {
        if (covers(judge, rule, address) && site_rule_has_port(rule, port))
            return named && !rule->denies ? *named : decided_by(rule);
    }
    return named && address_is_public(&judge->own, address) ? *named : (struct verdict){false};
}

/* Else a rule for one of the web's two ports could be got around through the other. */
static bool limits(const struct site_rule *rule, const char *name, uint16_t port)
{
    return rule->kind == SITE_HTTP && (!name || site_rule_has_name(rule, name)) &&
           (site_rule_has_port(rule, port) || port == HTTP_PORT || port == HTTPS_PORT);
}

bool judge_limits(const struct judge *judge, const char *name, uint16_t port)
{
    for (EACH_RULE(judge, rule)) {
        if (limits(rule, name, port))
            return true;
    }
    return false;
}

bool judge_reserves(const struct judge *judge, const char *name, uint16_t port)
{
    for (EACH_RULE(judge, rule)) {
        if (rule->denies && rule->kind == SITE_NAME && site_rule_has_port(rule, port) &&
            (!name || site_rule_has_name(rule, name)))
            return true;
    }
    return judge_limits(judge, name, port);
}

static int hex_byte(const char *digits)
{
    char text[3] = {0};

    if (!isxdigit((unsigned char)digits[0]) || !isxdigit((unsigned char)digits[1]))
        return -1;
    return (int)strtol(memcpy(text, digits, 2), NULL, 16);
}

/* Returns whether it decoded anything. A % that stands for nothing stays, and is not completed. */
static bool decode(char *path, bool is_thorough)
{
    const char *from = path;
    char *to = path;
    bool has_stray = false;

    while (*from) {
        int byte = *from == '%' ? hex_byte(from + 1) : -1;
        bool is_unreserved = byte > 0 && (isalnum(byte) || strchr("-._~", byte));

        has_stray |= *from == '%' && byte < 0;
        if (byte >= 0 && (is_thorough || (is_unreserved && !has_stray))) {
            *to++ = (char)byte;
            from += 3;
        } else if (byte >= 0) {
            for (int i = 0; i < 3; i++)
                *to++ = (char)toupper(*from++);
        } else {
            *to++ = *from++;
        }
    }
    *to = '\0';
    return to != from;
}

void path_normalise(char *path, bool is_thorough)
{
    char *end = path;

    while (decode(path, is_thorough) && is_thorough)
        continue;
    for (char *from = path; *from;) {
        const char *segment = from + 1;
        size_t whole = strcspn(segment, is_thorough ? "/\\" : "/");
        size_t length = is_thorough ? strcspn(segment, "/\\;") : whole;
        bool is_dots = length <= 2 && strspn(segment, ".") >= length;

        from += 1 + whole;
        bool is_last = !*from;
        if (is_dots && length == 2)
            end = memrchr(path, '/', (size_t)(end - path)) ?: path;
        if (!is_dots || is_last)
            *end++ = '/';
        if (!is_dots)
            end = (char *)memmove(end, segment, length) + length;
    }
    *end = '\0';
}

bool path_is_ambiguous(const char *normal)
{
    char path[REQUEST_PATH_BYTES];

    snprintf(path, sizeof(path), "%s", normal);
    do {
        if (strstr(path, "%00"))
            return true;
    } while (decode(path, true));
    for (const char *dots = path; (dots = strstr(dots + 1, ".."));) {
        if (strchr("/\\", dots[-1]) && strchr("/\\;", dots[2]))
            return true;
    }
    return false;
}

/* A * stands for any characters, slashes too. */
static bool matches(const char *pattern, const char *text, bool ignores_case)
{
    const char *after_star = NULL, *retry = NULL;

    while (*text) {
        if (*pattern == '*') {
            after_star = ++pattern;
            retry = text;
        } else if (ignores_case ? tolower((unsigned char)*pattern) == tolower((unsigned char)*text)
                                : *pattern == *text) {
            pattern++;
            text++;
        } else if (after_star) {
            pattern = after_star;
            text = ++retry;
        } else {
            return false;
        }
    }
    return pattern[strspn(pattern, "*")] == '\0';
}

/* A rule that denies also takes the path with a slash more or less at its end, in any case. */
static bool has_path(const struct site_rule *rule, const char *given, bool is_thorough)
{
    const char *own = rule->text + rule->path_offset;
    char pattern[sizeof(rule->text)], path[REQUEST_PATH_BYTES + 1];

    snprintf(pattern, sizeof(pattern), "%s", own[0] ? own : "/*");
    snprintf(path, sizeof(path) - 1, "%s", given);
    path_normalise(pattern, is_thorough);
    path_normalise(path, is_thorough);
    if (matches(pattern, path, rule->denies))
        return true;

    char *end = strchr(path, '\0');
    if (end[-1] == '/')
        end[-1] = '\0';
    else
        memcpy(end, "/", sizeof("/"));
    return rule->denies && matches(pattern, path, true);
}

static bool has_method(const struct site_rule *rule, const char *method)
{
    const char *end = rule->text + rule->methods_bytes;

    for (const char *own = rule->text; own < end; own += strcspn(own, ", ") + 1) {
        if (strcspn(own, ", ") == strlen(method) && skip_prefix(own, method))
            return true;
    }
    return rule->methods_bytes == 0;
}

/* Whichever way the server reads the path, an --allow must match it, and a --deny must not. */
struct verdict judge_request(const struct judge *judge, const struct request_line *request)
{
    bool is_narrowed = false;

    for (EACH_RULE(judge, rule)) {
        if (!limits(rule, request->name, request->port))
            continue;
        is_narrowed |= !rule->denies;
        if (!has_method(rule, request->method))
            continue;

        bool plainly = has_path(rule, request->path, false);
        bool thoroughly = has_path(rule, request->path, true);
        if (rule->denies ? plainly || thoroughly
                         : plainly && thoroughly && rule->is_tls == request->is_tls &&
                               site_rule_has_port(rule, request->port))
            return decided_by(rule);
    }
    return is_narrowed ? (struct verdict){false} : judge_name(judge, request->name, request->port);
}
