/* Has the guest's programs trust the certificates that the host gives. */
#pragma once

#include "base/error.h"

#define TRUST_VARIABLES_MAX 4

/* Fetches them, in place of any earlier ones. */
int trust_install(struct error *err);

/* For programs that have a store of their own: NAME=VALUE, from 0 on; NULL after the last. */
const char *trust_variable(size_t index);
