/* The fuzzer's bytes, read in order. Past their end, everything is zero. */
#pragma once

#include "base/util.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes);

void input_start(const uint8_t *data, size_t size_bytes);
bool input_left(void);
void input_bytes(void *to, size_t length);
/* All that is left. */
const uint8_t *input_rest(size_t *size_bytes);
uint8_t input_byte(void);
/* From 0 to `count` - 1, for a count up to 256. */
unsigned input_choice(unsigned count);
/* Mostly small, sometimes near a power of two, sometimes anything. */
uint64_t input_number(void);
/* Changes a few of the bytes, or none. */
void input_bend(void *data, size_t length);
