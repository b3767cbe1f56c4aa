/* The two jails of the process that parses an image's source (unpacker.h). */
#pragma once

#include "jail/jail_spec.h"

/* For a file or a pipe. No call in it takes a path. */
extern const struct jail unpack_archive_jail;
/* For a directory, which is its one directory. */
extern const struct jail unpack_tree_jail;
