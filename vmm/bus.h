/* Routes the guest's memory-mapped accesses. vCPU threads. */
#pragma once

#include "vmm/machine.h"

/*
 * `data` holds `length` bytes, at most 8. Where nothing answers, a read gives all ones and a write
 * is ignored. Returns how the access ends the guest, or ENDING_NONE.
 */
enum ending bus_access(struct machine *machine, gpa_t address, bool is_write, uint8_t *data,
                       size_t length);
