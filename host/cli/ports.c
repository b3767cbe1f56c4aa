#include "host/cli/ports.h"

#include "host/cli/selection.h"

#include <netinet/in.h>
#include <stdio.h>
#include <string.h>

struct host_place {
    char text[INET6_ADDRSTRLEN + sizeof("[]:65535")];
};

static struct host_place host_place_of(const json_t *port)
{
    const char *address = text_member(port, "host_address");
    struct host_place place;

    snprintf(place.text, sizeof(place.text), strchr(address, ':') ? "[%s]:%lld" : "%s:%lld",
             address, number_member(port, "host_port"));
    return place;
}

char *ports_text(const json_t *guest)
{
    const json_t *ports = json_object_get(guest, "ports");
    char *text = NULL;
    size_t length;
    FILE *stream = open_memstream(&text, &length);

    if (!stream)
        return NULL;
    for (size_t i = 0; i < json_array_size(ports); i++) {
        const json_t *port = json_array_get(ports, i);

        fprintf(stream, "%s%s->%lld", i ? ", " : "", host_place_of(port).text,
                number_member(port, "guest_port"));
    }
    fputs(json_array_size(ports) ? "" : "-", stream);
    fclose(stream);
    return text;
}

void ports_announce(thimble_guest *guest)
{
    AUTO_FREE char *text = thimble_inspect(guest, NULL);
    json_auto_t *details = json_loads(text, 0, NULL);
    const json_t *ports = json_object_get(details, "ports");

    for (size_t i = 0; i < json_array_size(ports); i++) {
        const json_t *port = json_array_get(ports, i);

        if (json_is_true(json_object_get(port, "picked")))
            complain("port %lld of %s is published at %s", number_member(port, "guest_port"),
                     thimble_name(guest), host_place_of(port).text);
    }
}
