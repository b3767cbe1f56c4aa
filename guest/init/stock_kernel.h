/* A distribution's kernel has its drivers as modules: a few in its initramfs, the rest in its root.
 */
#pragma once

#include "base/error.h"

/* Loads those that init needs, if such an initramfs lies under ours, and then frees that. */
int stock_kernel_load_drivers(struct error *err);
