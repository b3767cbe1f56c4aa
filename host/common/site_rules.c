#include "host/common/site_rules.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#define DNS_LABEL_MAX_BYTES 63
#define DIGITS              "0123456789"
#define CAPITALS            "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define SMALL_LETTERS       "abcdefghijklmnopqrstuvwxyz"

bool site_name_tidy(const char *text, size_t length, char name[EGRESS_NAME_BYTES])
{
    length -= length > 0 && text[length - 1] == '.';
    if (length >= EGRESS_NAME_BYTES || memchr(text, '\0', length))
        return false;
    for (size_t i = 0; i < length; i++)
        name[i] = (char)(text[i] >= 'A' && text[i] <= 'Z' ? text[i] - 'A' + 'a' : text[i]);
    name[length] = '\0';
    for (const char *label = name;; label += length + 1) {
        length = strspn(label, SMALL_LETTERS DIGITS "-_");
        if (length == 0 || length > DNS_LABEL_MAX_BYTES || (label[length] && label[length] != '.'))
            return false;
        if (!label[length])
            return strspn(label, DIGITS) < length && !skip_prefix(label, "0x");
    }
}

bool site_rule_has_name(const struct site_rule *rule, const char *name)
{
    size_t own_length = strlen(rule->name), length = strlen(name);

    if (rule->name[0] != '.')
        return rule->kind == SITE_ALL || strcmp(rule->name, name) == 0;
    return length > own_length && strcmp(name + length - own_length, rule->name) == 0;
}

bool site_rule_has_port(const struct site_rule *rule, uint16_t port)
{
    if (rule->address.port_last != 0)
        return port >= rule->address.port_first && port <= rule->address.port_last;
    return rule->kind != SITE_NAME || rule->denies || port == HTTP_PORT || port == HTTPS_PORT;
}

/* [*.]NAME[:PORTS] */
static int parse_site(const char *text, size_t length, struct site_rule *rule, struct error *err)
{
    bool is_wildcard = skip_prefix(text, "*.") != NULL;
    size_t name_length = min_u64(strcspn(text, ":"), length), start = is_wildcard ? 2 : 0;
    char name[EGRESS_NAME_BYTES], ports[EGRESS_RULE_TEXT_MAX];

    if (!site_name_tidy(text + start, name_length - start, name) ||
        snprintf(rule->name, sizeof(rule->name), "%s%s", is_wildcard ? "." : "", name) >=
            (int)sizeof(rule->name))
        return error_config(err, "that is no host's name; write example.org, '*.example.org' or an "
                                 "address, one in each rule, and a name beyond ASCII as xn--...");
    if (name_length == length)
        return 0;
    snprintf(ports, sizeof(ports), "public%.*s", (int)(length - name_length), text + name_length);
    if (egress_rule_parse(ports, &rule->address, err) < 0)
        return error_config(err, "the port must be 1 to 65535, or a range such as 8000-8099");
    rule->address.any_public = false;
    return 0;
}

/* [METHOD[,METHOD]... ]http[s]://SITE/PATH */
static int parse_url(const char *text, struct site_rule *rule, struct error *err)
{
    size_t methods_bytes = strspn(text, CAPITALS ",-");
    const char *url = text + methods_bytes + strspn(text + methods_bytes, " ");
    const char *site = skip_prefix(url, "https://") ?: skip_prefix(url, "http://");

    if (!site || (methods_bytes > 0 && text[methods_bytes] != ' '))
        return error_config(err,
                            "write an HTTP rule as 'GET,HEAD https://example.org/path/*', with "
                            "the methods in capitals");

    const char *path = strchrnul(site, '/');
    rule->kind = methods_bytes > 0 || *path ? SITE_HTTP : SITE_NAME;
    rule->is_tls = skip_prefix(url, "https") != NULL;
    rule->methods_bytes = methods_bytes;
    rule->path_offset = (size_t)(path - text);
    for (; *path; path++) {
        if (*path <= ' ' || *path > '~' || strchr("?#\\", *path))
            return error_config(err, "a rule's path cannot have a query, a space or a character "
                                     "beyond ASCII; end it with *, or write the character as %%XX");
    }
    if (parse_site(site, strcspn(site, "/"), rule, err) < 0)
        return -1;
    if (rule->address.port_last == 0)
        rule->address.port_first = rule->address.port_last = rule->is_tls ? HTTPS_PORT : HTTP_PORT;
    return 0;
}

static bool is_address_rule(const char *text)
{
    size_t length = strcspn(text, ":/");

    return text[0] == '[' || strchr(text, ':') != strrchr(text, ':') ||
           strspn(text, DIGITS ".") == length ||
           (length == strlen("public") && skip_prefix(text, "public"));
}

int site_rule_parse(const char *text, bool denies, struct site_rule *rule, struct error *err)
{
    bool is_url = strstr(text, "://") != NULL;
    int result = 0;

    *rule = (struct site_rule){SITE_NAME, denies};
    if (!memccpy(rule->text, text, '\0', sizeof(rule->text)))
        return error_config(err, "\"%.30s...\" is longer than the limit of %d bytes; shorten it",
                            text, SITE_RULE_MAX_BYTES);
    if (strcmp(text, "*") == 0) {
        rule->kind = SITE_ALL;
        return denies ? 0 : error_config(err, "\"*\" is not a rule; write public for the Internet");
    }
    if (!is_url && is_address_rule(text)) {
        rule->kind = SITE_ADDRESS;
        result = egress_rule_parse(text, &rule->address, err);
        err->kind = result < 0 ? ERROR_CONFIG : ERROR_HOST;
        return result;
    }
    result = is_url ? parse_url(text, rule, err) : parse_site(text, strlen(text), rule, err);
    return result < 0 ? error_prefix(err, "\"%.100s\" is not a rule", text) : 0;
}

int value_allow(struct value *value, struct error *err)
{
    struct site_rule rule;

    return site_rule_parse(value->text, false, &rule, err);
}

int value_deny(struct value *value, struct error *err)
{
    struct site_rule rule;

    return site_rule_parse(value->text, true, &rule, err);
}

int secret_parse(const char *text, struct secret *secret, struct error *err)
{
    size_t length = strspn(text, CAPITALS SMALL_LETTERS DIGITS "_");
    const char *site = text + length + 1, *end = strchrnul(text, '=');

    *secret = (struct secret){.variable_bytes = length, .site = {SITE_NAME}, .value = end + !!*end};
    /* The text may hold a key by mistake, so no message repeats it. */
    if (length == 0 || length > RULE_MAX_BYTES || text[length] != '@')
        return error_config(err, "write VARIABLE@NAME, such as API_KEY@api.example.org; the value "
                                 "comes from that variable here");
    snprintf(secret->placeholder, sizeof(secret->placeholder), "THIMBLE_SECRET_%.*s_PLACEHOLDER",
             (int)length, text);
    if (parse_site(site, (size_t)(end - site), &secret->site, err) < 0)
        return error_prefix(err, "after the @");
    if (secret->site.address.port_last == 0)
        secret->site.address.port_first = secret->site.address.port_last = HTTPS_PORT;
    return 0;
}

int value_secret(struct value *value, struct error *err)
{
    char variable[RULE_MAX_BYTES + 1];
    struct secret secret;

    if (secret_parse(value->text, &secret, err) < 0)
        return -1;
    if (strchr(value->text, '='))
        return error_config(err, "a value would be seen among the arguments; put it in the "
                                 "variable, and write only VARIABLE@NAME");
    snprintf(variable, sizeof(variable), "%.*s", (int)secret.variable_bytes, value->text);

    const char *given = getenv(variable);
    if (!given || !given[0])
        return error_config(err, "that variable is empty or not set here; export it");
    for (const char *character = given; *character; character++) {
        if (iscntrl((unsigned char)*character))
            return error_config(err,
                                "%s holds a line break or another control character, which no "
                                "header can; remove it",
                                variable);
    }
    if (strlen(given) > SECRET_MAX_BYTES)
        return error_config(err, "%s is longer than the limit of %d bytes", variable,
                            SECRET_MAX_BYTES);
    _Static_assert(sizeof(value->storage) > SECRET_MAX_BYTES + 2 * EGRESS_NAME_BYTES, "both fit");
    snprintf(value->storage, sizeof(value->storage), "%.*s=%s", 2 * EGRESS_NAME_BYTES - 2,
             value->text, given);
    value->text = value->storage;
    return 0;
}

static bool has_link(const struct settings *settings)
{
    return settings->net && strcmp(settings->net, "none") != 0;
}

/* The first of the rules whose kind is from `least` to `most`, or NULL. */
static const char *find_kind(const struct text_list *rules, enum site_kind least,
                             enum site_kind most)
{
    struct site_rule rule;
    struct error ignored;

    for (size_t i = 0; i < rules->count; i++) {
        if (site_rule_parse(rules->items[i], true, &rule, &ignored) == 0 && rule.kind >= least &&
            rule.kind <= most)
            return rules->items[i];
    }
    return NULL;
}

int site_check_settings(const struct settings *settings, struct error *err)
{
    const char *by_name = find_kind(&settings->allow, SITE_NAME, SITE_HTTP);

    if (has_link(settings) && (by_name || settings->deny.count || settings->secrets.count))
        return error_config(err,
                            "%s%.100s cannot be enforced beside --net, whose filter knows only "
                            "the addresses to allow; leave out --net",
                            by_name                ? "--allow "
                            : settings->deny.count ? "--deny"
                                                   : "--secret",
                            by_name ? by_name : "");
    for (size_t i = 0; i < settings->secrets.count; i++) {
        const char *secret = settings->secrets.items[i];
        size_t length = strcspn(secret, "@");

        for (size_t j = 0; j < settings->env.count; j++) {
            if (strncmp(settings->env.items[j], secret, length) == 0 &&
                settings->env.items[j][length] == '=')
                return error_config(err,
                                    "%.*s is a secret, but --env or --env-file would give the "
                                    "guest its value; leave it out there",
                                    (int)length, secret);
        }
    }
    return 0;
}

bool site_needs_relay(const struct settings *settings)
{
    return !has_link(settings) &&
           (settings->allow.count || settings->deny.count || settings->secrets.count);
}

bool site_needs_trust(const struct settings *settings)
{
    return settings->secrets.count > 0 || find_kind(&settings->allow, SITE_HTTP, SITE_HTTP) ||
           find_kind(&settings->deny, SITE_HTTP, SITE_HTTP);
}
