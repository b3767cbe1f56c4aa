/* Where Thimble's own kernel lies, in a build tree as in an installation. Any thread. */
#pragma once

#include "base/error.h"

#include <limits.h>

/* `monitor` is the absolute path of thimble-vmm. */
int default_kernel_find(const char *monitor, char path[PATH_MAX], struct error *err);
