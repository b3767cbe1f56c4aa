#include "base/crc.h"

#define POLYNOMIAL 0xedb88320 /* Reflected. */

uint32_t crc_continue(uint32_t crc, const void *bytes, size_t length)
{
    uint32_t table[256] = {0};
    uint32_t power = 1;

    /* The table is linear: work out the powers of two, and the rest are sums of them. */
    for (unsigned bit = 128; bit > 0; bit /= 2) {
        power = power >> 1 ^ (power & 1 ? POLYNOMIAL : 0);
        for (unsigned higher = 0; higher < 256; higher += 2 * bit)
            table[higher + bit] = table[higher] ^ power;
    }
    crc = ~crc;
    for (size_t i = 0; i < length; i++)
        crc = crc >> 8 ^ table[(uint8_t)(crc ^ ((const uint8_t *)bytes)[i])];
    return ~crc;
}
