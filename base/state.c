#include "base/state.h"

#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "fields are copied as they are");

bool state_check(struct state *state, bool holds, const char *failure)
{
    if (!holds && !state->failure)
        state->failure = failure;
    return !state->failure;
}

void state_bytes(struct state *state, void *bytes, size_t length)
{
    if (!state_check(state, range_fits(state->position, length, state->size_bytes),
                     state->loading ? "it ends in the middle of a field" : "it is too large")) {
        if (state->loading)
            memset(bytes, 0, length);
        return;
    }
    if (state->loading)
        memcpy(bytes, state->data + state->position, length);
    else
        memcpy(state->data + state->position, bytes, length);
    state->position += length;
}

void state_bool(struct state *state, bool *value)
{
    uint8_t byte = !state->loading && *value;

    state_u8(state, &byte);
    state_check(state, byte <= 1, "a flag is neither 0 nor 1");
    if (state->loading)
        *value = byte == 1;
}

void state_u8(struct state *state, uint8_t *value)
{
    state_bytes(state, value, sizeof(*value));
}

void state_u16(struct state *state, uint16_t *value)
{
    state_bytes(state, value, sizeof(*value));
}

void state_u32(struct state *state, uint32_t *value)
{
    state_bytes(state, value, sizeof(*value));
}

void state_u64(struct state *state, uint64_t *value)
{
    state_bytes(state, value, sizeof(*value));
}
