/*
 * A file that is hidden or protected under one name is so under all of them. The guest can give it
 * no other name, but the host may have. Only a search of the share tells, so there is none until a
 * file with several names turns up.
 */
#pragma once

#include "host/share/served.h"

/* The guard of a file whose path has the guard `by_path`. */
enum path_guard hard_links_guard(struct served *share, const struct stat *status,
                                 enum path_guard by_path);
