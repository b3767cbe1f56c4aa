/* The command line of a guest's monitor. */
#pragma once

#include "host/keeper/guest_plan.h"

/* To boot, or to restore the snapshot in `restore`, perhaps with a prefault list. */
int monitor_arguments(const struct guest_plan *plan, const char *restore, bool has_prefault_list,
                      struct arguments *arguments, struct error *err);
