#include "fuzz/common/input.h"

#include <string.h>

static const uint8_t *next;
static size_t left_bytes;

void input_start(const uint8_t *data, size_t size_bytes)
{
    next = data;
    left_bytes = size_bytes;
}

bool input_left(void)
{
    return left_bytes > 0;
}

void input_bytes(void *to, size_t length)
{
    size_t present = min_u64(length, left_bytes);

    memset(to, 0, length);
    if (present > 0) {
        memcpy(to, next, present);
        next += present;
        left_bytes -= present;
    }
}

const uint8_t *input_rest(size_t *size_bytes)
{
    *size_bytes = left_bytes;
    return next;
}

uint8_t input_byte(void)
{
    if (left_bytes == 0)
        return 0;
    left_bytes--;
    return *next++;
}

unsigned input_choice(unsigned count)
{
    return input_byte() % count;
}

uint64_t input_number(void)
{
    uint64_t number = input_byte();

    if (number == 255)
        input_bytes(&number, sizeof(number));
    else if (number >= 190)
        number = (number < 254 ? BIT(number - 190) : 0) + (int8_t)input_byte();
    return number;
}

void input_bend(void *data, size_t length)
{
    for (unsigned count = input_choice(8); count > 4 && length > 0; count--) {
        size_t offset = input_number() % length;

        ((uint8_t *)data)[offset] = input_byte();
    }
}
