/*
 * Commands that thimble-init has built in, so that they work in an image with no shell. Each runs
 * like any other command, with the arguments BUILTIN_PROGRAM, its name, and one more. Its status is
 * 0, or the Linux errno of what failed.
 *
 * - read PATH: writes the file to stdout.
 * - write PATH: makes the missing folders, and replaces the file's content by stdin.
 * - stat PATH: writes one entry, for what PATH leads to.
 * - list PATH: writes an entry for each name in the folder, following no link among them.
 * - remove PATH: removes a file, a link or an empty folder.
 * - remove-tree PATH: the same, with all that a folder holds.
 * - ask NAME: sends stdin to that abstract Unix socket, half-closes, and writes the reply to
 * stdout.
 *
 * An entry is "MODE SIZE MTIME_SECONDS MTIME_NANOSECONDS UID GID NAME" in decimal, and a NUL.
 */
#pragma once

#define BUILTIN_PROGRAM "thimble-init"
