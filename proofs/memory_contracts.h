/* What the guest memory accessor needs and promises. Its includer says what is_ram and in_ram mean. */
#pragma once

#include "base/guest_memory.h"

/*@ requires is_ram(memory);
    assigns \result \from memory, address, length;
    ensures \result == \null || (in_ram(memory, \result, length) && is_buffer(\result, length)); */
void *guest_memory_at(const struct guest_memory *memory, gpa_t address, uint64_t length);

/*@ requires is_ram(memory) && in_ram(memory, host, length);
    assigns \nothing; */
void guest_memory_mark_dirty(const struct guest_memory *memory, const void *host, size_t length);
