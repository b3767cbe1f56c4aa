/* The OCI hooks that run on the host. Only the engine's own configuration can name one. */
#pragma once

#include "host/runtime/container.h"

/* Runs those of a kind such as "poststop" in turn, until one fails. */
int hooks_run(const struct container *container, const char *kind, struct error *err);
