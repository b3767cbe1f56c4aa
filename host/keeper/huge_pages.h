/* Spares clones a page fault for each small page of a snapshot that they only read. */
#pragma once

#include <stdint.h>

/*
 * Asks the kernel to hold the file's data in huge pages, as tmpfs can since Linux 6.1. That fills
 * the holes within them, so it is not for a diff. Where it cannot, clones work as well, and start
 * later.
 */
void huge_pages_gather(int fd, uint64_t size_bytes);
