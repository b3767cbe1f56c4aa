/* Finds the distribution's tools. Any thread. */
#pragma once

#include <limits.h>
#include <stdbool.h>

/* Looks in PATH, and then in the system's directories, which a user's PATH often lacks. */
bool search_program(const char *name, char path[PATH_MAX]);
