#include "host/common/values.h"

#include "base/units.h"
#include "base/unix_socket.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>

#define LETTERS_AND_DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

const char *skip_prefix(const char *text, const char *prefix)
{
    size_t length = strlen(prefix);

    return strncmp(text, prefix, length) == 0 ? text + length : NULL;
}

size_t byte_order_mark_bytes(const char *text)
{
    return (size_t)((skip_prefix(text, "\xef\xbb\xbf") ?: text) - text);
}

static bool made_of(const char *text, const char *characters)
{
    return text[0] != '\0' && text[strspn(text, characters)] == '\0';
}

int check_guest_name(const char *name, struct error *err)
{
    if (!made_of(name, LETTERS_AND_DIGITS "._-") || strchr("._-", name[0]) ||
        strlen(name) > GUEST_NAME_MAX_BYTES)
        return error_config(err,
                            "\"%.100s\" is not a name; use up to %d letters, digits, '.', '_' and "
                            "'-', starting with a letter or a digit",
                            name, GUEST_NAME_MAX_BYTES);
    return 0;
}

static int check_length(const char *text, size_t most_bytes, struct error *err)
{
    if (strnlen(text, most_bytes + 1) <= most_bytes)
        return 0;
    return error_config(err, "\"%.30s...\" is longer than the limit of %zu bytes; shorten it", text,
                        most_bytes);
}

int value_any_text(struct value *value, struct error *err)
{
    return check_length(value->text, VALUE_MAX_BYTES, err);
}

int value_name(struct value *value, struct error *err)
{
    return check_guest_name(value->text, err);
}

int value_path(struct value *value, struct error *err)
{
    if (path_absolute(value->text, value->base, value->storage, err) < 0)
        return -1;
    value->text = value->storage;
    return 0;
}

int value_guest_path(struct value *value, struct error *err)
{
    if (value->text[0] != '/')
        return error_config(err, "\"%.200s\" is not an absolute path in the guest; start it with /",
                            value->text);
    return value_any_text(value, err);
}

int value_not_empty(struct value *value, struct error *err)
{
    if (!value->text[0])
        return error_config(err, "the value is empty; give one or leave it out");
    return value_any_text(value, err);
}

int parse_switch(const char *text, bool *on, struct error *err)
{
    *on = strcmp(text, "true") == 0;
    if (!*on && strcmp(text, "false") != 0)
        return error_config(err, "\"%.100s\" is neither true nor false", text);
    return 0;
}

int parse_duration(const char *text, uint64_t *time_ms, struct error *err)
{
    if (parse_time(text, time_ms, err) < 0)
        return -1;
    if (*time_ms == 0)
        return error_config(err, "the time is zero; leave the option out for no limit");
    return 0;
}

static bool take_suffix(char *text, const char *suffix, bool *seen)
{
    char *comma = strrchr(text, ',');

    if (!comma || strcmp(comma + 1, suffix) != 0)
        return false;
    *comma = '\0';
    *seen = true;
    return true;
}

int parse_disk(const char *text, struct disk_spec *disk, struct error *err)
{
    disk->read_only = disk->direct = disk->raw = false;
    if (path_format(disk->path, err, "%s", text) < 0)
        return -1;
    while (take_suffix(disk->path, "ro", &disk->read_only) ||
           take_suffix(disk->path, "direct", &disk->direct) ||
           take_suffix(disk->path, "raw", &disk->raw))
        ;
    return disk->path[0] ? 0 : error_config(err, "the path is empty; name a file");
}

int value_disk(struct value *value, struct error *err)
{
    struct disk_spec disk;

    return parse_disk(value->text, &disk, err) < 0 ? -1 : value_path(value, err);
}

int value_net(struct value *value, struct error *err)
{
    const char *tap = skip_prefix(value->text, "tap=");

    if (tap ? made_of(tap, LETTERS_AND_DIGITS "._-") && strlen(tap) < IFNAMSIZ
            : strcmp(value->text, "none") == 0 || strcmp(value->text, "user") == 0)
        return 0;
    return error_config(err, "\"%.100s\" is no kind of link; use none, user or tap=NAME",
                        value->text);
}

/* Returns the bits in the address that the first `length` bytes spell, or 0. */
static unsigned address_bits(const char *text, size_t length)
{
    char copy[INET6_ADDRSTRLEN];
    struct in6_addr address;

    if (length >= sizeof(copy))
        return 0;
    snprintf(copy, sizeof(copy), "%.*s", (int)length, text);
    if (inet_pton(AF_INET, copy, &address) == 1)
        return 32;
    return inet_pton(AF_INET6, copy, &address) == 1 ? 128 : 0;
}

int value_address(struct value *value, struct error *err)
{
    if (!address_bits(value->text, strlen(value->text)))
        return error_config(err, "\"%.100s\" is not an IPv4 or IPv6 address", value->text);
    return 0;
}

int value_address_with_prefix(struct value *value, struct error *err)
{
    const char *slash = strchr(value->text, '/');
    unsigned bits = slash ? address_bits(value->text, (size_t)(slash - value->text)) : 0;
    uint64_t prefix;

    if (!bits || parse_number(slash + 1, 1, bits, &prefix, err) < 0)
        return error_config(err, "\"%.100s\" is not ADDRESS/BITS, such as 192.168.7.2/24",
                            value->text);
    return check_length(value->text, RULE_MAX_BYTES, err);
}

int value_cpu(struct value *value, struct error *err)
{
    const char *text = value->text;

    if (strcmp(text, "host") == 0 || strcmp(text, "x86-64-v2") == 0 ||
        strcmp(text, "x86-64-v3") == 0)
        return 0;
    return error_config(err, "\"%.100s\" is not host, x86-64-v2 or x86-64-v3%s", text,
                        text[0] >= '0' && text[0] <= '9' ? "; the number of CPUs is --cpus" : "");
}

int value_jail(struct value *value, struct error *err)
{
    if (strcmp(value->text, "auto") != 0 && strcmp(value->text, "strict") != 0)
        return error_config(err, "\"%.100s\" is neither auto nor strict", value->text);
    return 0;
}

int value_variable(struct value *value, struct error *err)
{
    const char *name = value->text;

    if (name[0] == '\0' || name[0] == '=')
        return error_config(err, "the variable has no name; write NAME=VALUE");
    if (strchr(name, '='))
        return check_length(name, VARIABLE_MAX_BYTES, err);

    const char *inherited = getenv(name);
    if (!inherited)
        return error_config(err, "%.100s is not set here; set it, or write NAME=VALUE", name);
    size_t length = strlen(name);
    /* The environment's own entry reads NAME=VALUE. */
    value->text = inherited - length - 1;
    return 0;
}

static int parse_port(const char *text, uint16_t *port, struct error *err)
{
    uint64_t number;

    if (parse_number(text, 1, UINT16_MAX, &number, err) < 0)
        return error_prefix(err, "the port");
    *port = (uint16_t)number;
    return 0;
}

static int parse_guest_place(const char *text, struct forward_spec *forward, struct error *err)
{
    if (text[0] != '/')
        return parse_port(text, &forward->guest_port, err);
    if (strlen(text) > UNIX_PATH_MAX_BYTES)
        return error_config(err, "the guest's socket path is longer than the limit of %zu bytes",
                            UNIX_PATH_MAX_BYTES);
    memcpy(forward->guest_path, text, strlen(text) + 1);
    return 0;
}

int parse_host_address(const char *text, size_t length, uint16_t port, struct forward_spec *forward,
                       struct error *err)
{
    bool bracketed = length > 1 && text[0] == '[' && text[length - 1] == ']';
    char address[INET6_ADDRSTRLEN] = "127.0.0.1";

    if (length != strlen("localhost") || !skip_prefix(text, "localhost"))
        snprintf(address, sizeof(address), "%.*s", (int)length - 2 * bracketed, text + bracketed);
    if (bracketed) {
        forward->host.v6 = (struct sockaddr_in6){AF_INET6, htons(port)};
        if (inet_pton(AF_INET6, address, &forward->host.v6.sin6_addr) == 1)
            return 0;
    } else {
        forward->host.v4 = (struct sockaddr_in){AF_INET, htons(port)};
        if (inet_pton(AF_INET, address, &forward->host.v4.sin_addr) == 1)
            return 0;
    }
    return error_config(err, "\"%s\" is not an address; use a number, in brackets for IPv6",
                        address);
}

static int parse_host_place(const char *text, struct forward_spec *forward, struct error *err)
{
    const char *colon = strrchr(text, ':'), *address = colon ? text : "localhost";
    uint16_t port = 0;

    if (path_format(forward->host_text, err, "%s", text) < 0)
        return -1;
    forward->host.any.sa_family = AF_UNIX;
    if (strchr(text, '/'))
        return 0;
    if (parse_port(colon ? colon + 1 : text, &port, err) < 0)
        return error_prefix(err, "a host place is [ADDRESS:]PORT, or a path with a slash");
    return parse_host_address(address, colon ? (size_t)(colon - text) : strlen(address), port,
                              forward, err);
}

int parse_forward(const char *text, struct forward_spec *forward, struct error *err)
{
    const char *in_guest = skip_prefix(text, "guest:");
    const char *listener = in_guest ? in_guest : skip_prefix(text, "host:");
    const char *separator = in_guest ? "=host:" : "=guest:";
    const char *end = listener ? strstr(listener, separator) : NULL;
    char first[PATH_MAX];

    if (!end)
        return error_config(err,
                            "\"%.200s\" is not a forward; write host:PLACE=guest:PLACE to reach "
                            "the guest, or guest:PLACE=host:PLACE to reach the host",
                            text);
    *forward = (struct forward_spec){.guest_listens = in_guest != NULL};
    const char *second = end + strlen(separator);
    if (path_format(first, err, "%.*s", (int)(end - listener), listener) < 0 ||
        parse_guest_place(in_guest ? first : second, forward, err) < 0)
        return -1;
    return parse_host_place(in_guest ? second : first, forward, err);
}

int value_forward(struct value *value, struct error *err)
{
    struct forward_spec forward;
    char host[PATH_MAX], guest[sizeof(forward.guest_path)];

    if (parse_forward(value->text, &forward, err) < 0)
        return -1;
    if (forward.host.any.sa_family != AF_UNIX)
        return 0;
    if (path_absolute(forward.host_text, value->base, host, err) < 0)
        return -1;
    if (forward.guest_port)
        snprintf(guest, sizeof(guest), "%u", forward.guest_port);
    else
        memcpy(guest, forward.guest_path, sizeof(guest));
    if (forward.guest_listens)
        snprintf(value->storage, sizeof(value->storage), "guest:%s=host:%s", guest, host);
    else
        snprintf(value->storage, sizeof(value->storage), "host:%s=guest:%s", host, guest);
    value->text = value->storage;
    return 0;
}
