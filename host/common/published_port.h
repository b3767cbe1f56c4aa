/* --publish: Docker's spelling of a forward from a TCP port of the host. Any thread. */
#pragma once

#include "host/common/values.h"

/* [[ADDRESS:]HOST_PORT:]GUEST_PORT[/tcp]. The host's port is 0 if a free one is to be picked. */
int parse_publish(const char *text, struct forward_spec *forward, struct error *err);

int value_publish(struct value *value, struct error *err);
