/* What to use in place of a command or a flag of Docker's that Thimble does not have. */
#pragma once

/* Each returns advice, or NULL. A flag is its long name without the dashes, or its letter. */
const char *docker_command_advice(const char *command);
const char *docker_flag_advice(const char *subcommand, const char *flag);
