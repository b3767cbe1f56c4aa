/* Tells why a pull failed. Skopeo has one exit status for every failure, so its words must do. */
#pragma once

#include "base/error.h"

/* Sets `err` to the cause, the cure, and the end of `words`: skopeo's stderr for the full `name`.
 */
void skopeo_explain(const char *words, const char *name, struct error *err);
