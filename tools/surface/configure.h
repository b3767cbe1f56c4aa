/* The configuration to report on, read by the monitor's own code. Nothing that it names is changed.
 */
#pragma once

#include "vmm/config/config.h"

/* `argv` is a monitor's command line, program first. `config` is zeroed. */
int configure_from_flags(struct config *config, char **argv, struct error *err);

/* From what that monitor says of itself. Moves to its working directory. */
int configure_from_process(struct config *config, pid_t pid, struct error *err);
