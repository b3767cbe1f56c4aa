#include "host/image/tool/skopeo_faults.h"

#include "host/common/public_error.h"

#include <limits.h>
#include <string.h>

#define QUOTE_MAX_BYTES 400
#define SIGNS_MAX       8

/*
 * The first row that has a sign in the message wins. Each sign has a blank, which no name of an
 * image has. The registry's host goes between `text` and `after_host`.
 */
static const struct skopeo_fault {
    const char *signs[SIGNS_MAX];
    const char *text;
    const char *after_host;
} faults[] = {
    {{"unknown flag"}, "this skopeo is too old; install version 1.6 or later"},
    {{"loading registries", "loading drop-in"}, "a registries.conf cannot be read; mend that file"},
    {{"loading trust policy", "image rejected"},
     "the trust policy does not allow it; see containers-policy.json(5)"},
    {{"getting username and password", "getting credentials"},
     "your logins cannot be read; mend that file, or set REGISTRY_AUTH_FILE to another"},
    {{" toomanyrequests", "too many requests"},
     "the registry's rate limit is reached; wait, use a mirror, or raise the limit with "
     "`skopeo login ",
     "`"},
    {{" x509:"},
     "the registry's certificate is not trusted; if you trust its issuer, save the issuer's "
     "certificate as ~/.config/containers/certs.d/",
     "/ca.crt"},
    {{"HTTP response to HTTPS client", "not look like a TLS handshake"},
     "the registry has no TLS; to allow that, set `insecure = true` for ",
     " in ~/.config/containers/registries.conf"},
    {{" unauthorized", "invalid username/password", "authentication required", " 401 "},
     "the registry wants a login, or refused yours; check the name, and run `skopeo login ",
     "`"},
    {{"access to the resource is denied", " denied: ", " forbidden", " 403 "},
     "the image does not exist, or your login may not read it; check the name, or run "
     "`skopeo login ",
     "`"},
    {{"manifest unknown", "name unknown", "not found", "StatusCode: 404"},
     "the registry has no image with that name and tag; check the spelling, or list the tags "
     "with `skopeo list-tags`"},
    {{"no image found in"}, "it is not built for this host's processor; choose a tag that is"},
    {{"digest did not match", "does not match provided manifest digest"},
     "what the registry sent does not match its digest; pull again, and tell the registry's owner "
     "if that fails too"},
    {{"pinging container registry", "dial tcp"},
     "the registry cannot be reached; check the name ",
     ", the network and HTTPS_PROXY"},
    {{"unexpected EOF", ": EOF", "connection reset", "stream error", "timed out", "size mismatch"},
     "the download was cut short; pull again, which fetches only the layers that are missing"},
    {{"unexpected HTTP status", "invalid status code"},
     "the registry has a fault; try again later"},
};

static const struct skopeo_fault *find_fault(const char *message)
{
    static const struct skopeo_fault unknown = {.text = "skopeo failed"};

    for (const struct skopeo_fault *fault = faults; fault < faults + ARRAY_SIZE(faults); fault++) {
        for (size_t i = 0; i < SIGNS_MAX && fault->signs[i]; i++) {
            if (strcasestr(message, fault->signs[i]))
                return fault;
        }
    }
    return &unknown;
}

/* Undoes the quoting of its log: time="..." level=fatal msg="...". */
static void unquote(const char *words, char *message)
{
    static const char start[] = "level=fatal msg=\"";
    const char *quoted = strstr(words, start);

    for (words = quoted ? quoted + strlen(start) : words; *words && !(quoted && *words == '"');
         words++) {
        bool is_escape = quoted && words[0] == '\\' && words[1];

        words += is_escape;
        *message++ = (char)(is_escape && *words == 'n' ? ' ' : *words);
    }
    *message = '\0';
}

/* A mirror or a redirection may have led to another host than the name's. */
static const char *find_host(const char *message, const char *name)
{
    const char *pinged = strstr(message, "pinging container registry ");
    const char *read = strstr(message, "reading manifest ");

    if (read && (read = strstr(read, " in ")))
        return read + strlen(" in ");
    return pinged ? pinged + strlen("pinging container registry ") : name;
}

void skopeo_explain(const char *words, const char *name, struct error *err)
{
    AUTO_FREE char *message = malloc(strlen(words) + 1);
    char quote[QUOTE_MAX_BYTES + 1];

    if (!message) {
        error_memory(err);
        return;
    }
    unquote(words, message);

    size_t length = strlen(message);
    while (length > 0 && strchr(" \n", message[length - 1]))
        length--;
    size_t skipped = length - min_u64(length, QUOTE_MAX_BYTES);
    text_sanitize(quote, sizeof(quote), message + skipped, length - skipped);

    const struct skopeo_fault *fault = find_fault(message);
    const char *host = find_host(message, name);
    size_t host_length = fault->after_host ? min_u64(strcspn(host, "/ "), NAME_MAX) : 0;
    host_length -= host_length > 0 && host[host_length - 1] == ':';
    error_set(err, ERROR_HOST, "%s%.*s%s (skopeo said: %s%s)", fault->text, (int)host_length, host,
              fault->after_host ?: "", skipped ? "..." : "", quote);
}
