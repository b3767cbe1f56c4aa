/* Connections with the host, while they carry requests. */
#pragma once

#include "base/error.h"

/* Listens for the host, and tells it so if it listens too. */
int session_start_serving(struct error *err);
