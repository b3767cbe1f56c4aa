/* The commands of protocol/builtin_commands.h, for which init runs its own program again. */
#pragma once

/* Returns the exit status. */
int builtin_run(const char *name, const char *argument);
