/* The CRC-32 of zlib and Ethernet. Any thread. */
#pragma once

#include "base/util.h"

/* That of some bytes followed by these, given that of the former; of no bytes it is 0. */
uint32_t crc_continue(uint32_t crc, const void *bytes, size_t length);
