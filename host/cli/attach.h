/* Runs a command in a guest as if it were a child of this process: streams, terminal and signals.
 */
#pragma once

#include "host/cli/flags.h"

#define FLAG_INTERACTIVE {"interactive", NULL, "pass stdin to the command"}
#define FLAG_TTY         {"tty", NULL, "run the command on a terminal"}

/* The command line's command, with its own flags applied. Returns NULL after a complaint. */
thimble_command *attach_prepare(const struct invocation *invocation, bool with_entrypoint);

/* Returns the exit status. The guest's main command gets the image's stop signal for SIGTERM. */
int attach_and_wait(thimble_guest *guest, const thimble_command *command,
                    const struct invocation *invocation, bool is_main);
