/*
 * The encoding of saved state: little-endian fields in order, whatever the struct layout. One
 * function lists a thing's fields and serves both directions:
 *
 *     state_u16(state, &queue->size);
 *     state_check(state, queue->size <= QUEUE_MAX, "a queue is too large");
 *
 * What is loaded is untrusted. After the first failure every load yields zeros and `failure` stays,
 * so test it before acting on a value. Nothing here allocates.
 */
#pragma once

#include "base/util.h"

struct state {
    uint8_t *data;
    size_t size_bytes; /* The room when saving, the content when loading. */
    size_t position;
    bool loading;
    const char *failure; /* A static text, or NULL. */
};

void state_bytes(struct state *state, void *bytes, size_t length);
void state_bool(struct state *state, bool *value);
void state_u8(struct state *state, uint8_t *value);
void state_u16(struct state *state, uint16_t *value);
void state_u32(struct state *state, uint32_t *value);
void state_u64(struct state *state, uint64_t *value);

/* Fails the state with `failure` unless `holds`. Returns whether the state is still good. */
bool state_check(struct state *state, bool holds, const char *failure);
