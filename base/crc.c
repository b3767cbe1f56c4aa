#include "base/crc.h"

#include <endian.h>
#include <string.h>

#define POLYNOMIAL 0xedb88320 /* Reflected. */
#define SLICES     4

/* tables[n][byte] is the remainder of that byte with n bytes of zeros after it. */
static void make_tables(uint32_t tables[SLICES][256])
{
    uint32_t power = 1;

    /* Each is linear: work out the powers of two, and the rest are sums of them. */
    for (unsigned slice = 0; slice < SLICES; slice++) {
        tables[slice][0] = 0;
        for (unsigned bit = 128; bit > 0; bit /= 2) {
            power = power >> 1 ^ (power & 1 ? POLYNOMIAL : 0);
            for (unsigned higher = 0; higher < 256; higher += 2 * bit)
                tables[slice][higher + bit] = tables[slice][higher] ^ power;
        }
    }
}

uint32_t crc_continue(uint32_t crc, const void *bytes, size_t length)
{
    const uint8_t *next = bytes;
    uint32_t tables[SLICES][256], word;

    make_tables(tables);
    crc = ~crc;
    for (; length >= sizeof(word); next += sizeof(word), length -= sizeof(word)) {
        memcpy(&word, next, sizeof(word));
        crc ^= le32toh(word);
        crc = tables[3][crc & 0xff] ^ tables[2][crc >> 8 & 0xff] ^ tables[1][crc >> 16 & 0xff] ^
              tables[0][crc >> 24];
    }
    for (; length > 0; next++, length--)
        crc = crc >> 8 ^ tables[0][(crc ^ *next) & 0xff];
    return ~crc;
}
