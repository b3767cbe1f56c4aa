/*
 * Copies whose host side is the tar stream `tar_fd`. The guest sees an ordinary tree. Any thread.
 * The CMake target is `copy_tar`.
 */
#pragma once

#include "host/copy/copy.h"

/* Unpacks a plain or compressed archive into the directory `destination`, which is made if it is
 * missing. */
copy_function copy_tar_to_guest;

/*
 * Packs `source` under its own name. Whatever the guest sends, no name comes twice or leads through
 * a link, and a hard link names an earlier file. After a failure the stream has no end marker.
 */
copy_function copy_tar_from_guest;
