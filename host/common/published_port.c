#include "host/common/published_port.h"

#include "base/units.h"

#include <stdio.h>
#include <string.h>

#define PUBLISH_MAX_BYTES 100

/* Cuts off what follows the last colon, and returns it. With no colon it is all, and *rest NULL. */
static char *take_last_part(char **rest)
{
    char *all = *rest, *colon = strrchr(all, ':');

    if (!colon) {
        *rest = NULL;
        return all;
    }
    *colon = '\0';
    return colon + 1;
}

static int read_port(const char *text, uint64_t least, uint16_t *port, struct error *err)
{
    uint64_t number;

    if (text[0] && strchr(text + 1, '-'))
        return error_config(err, "a range of ports cannot be published; give a -p for each port");
    if (parse_number(text, least, UINT16_MAX, &number, err) < 0)
        return error_config(err,
                            "\"%s\" is not a port from 1 to 65535; write "
                            "[[ADDRESS:]HOST_PORT:]GUEST_PORT, such as 8080:80",
                            text);
    *port = (uint16_t)number;
    return 0;
}

int parse_publish(const char *text, struct forward_spec *forward, struct error *err)
{
    char copy[PUBLISH_MAX_BYTES + 1], *rest = copy;
    uint16_t host_port = 0;

    if (snprintf(copy, sizeof(copy), "%s", text) > PUBLISH_MAX_BYTES)
        return error_config(err, "\"%.30s...\" is longer than the limit of %d bytes; shorten it",
                            text, PUBLISH_MAX_BYTES);

    char *protocol = strchrnul(copy, '/');
    if (protocol[0] && strcasecmp(protocol, "/tcp") != 0)
        return error_config(err, "only TCP ports can be published, not \"%s\"; leave it out", text);
    *protocol = '\0';

    *forward = (struct forward_spec){0};
    if (read_port(take_last_part(&rest), 1, &forward->guest_port, err) < 0)
        return -1;

    const char *host = rest ? take_last_part(&rest) : "";
    if (host[0] && read_port(host, 0, &host_port, err) < 0)
        return -1;

    const char *address = rest ? rest : "127.0.0.1";
    snprintf(forward->host_text, sizeof(forward->host_text), "%s:%u", address, host_port);
    return parse_host_address(address, strlen(address), host_port, forward, err);
}

int value_publish(struct value *value, struct error *err)
{
    struct forward_spec forward;

    return parse_publish(value->text, &forward, err);
}
