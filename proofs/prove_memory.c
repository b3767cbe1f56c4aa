/* The guest memory accessor, for any layout of any size. */
#include "base/guest_memory.h"
#include "proofs/iov_contracts.h"

/*@
predicate is_ram(struct guest_memory *memory) =
    \valid_read(memory) && memory->region_count <= GUEST_REGIONS_MAX &&
    memory->size_bytes <= INT64_MAX && is_buffer(memory->host, memory->size_bytes) &&
    (\forall integer k; 0 <= k < memory->region_count ==>
        memory->regions[k].host_offset + memory->regions[k].size_bytes <= memory->size_bytes) &&
    memory->page_shift < 64 &&
    (memory->dirty == \null ||
     \valid(memory->dirty + (0 .. ((memory->size_bytes - 1) >> memory->page_shift) / 64)));

predicate in_ram(struct guest_memory *memory, void *start, integer length) =
    \base_addr((uint8_t *)start) == \base_addr(memory->host) &&
    0 <= (uint8_t *)start - memory->host <= memory->size_bytes - length;

axiomatic Shifts {
    axiom keep_the_order: \forall integer a, b, n;
        0 <= a <= b && 0 <= n ==> 0 <= (a >> n) <= (b >> n) <= b;
    axiom stay_in_a_word: \forall integer n; 0 <= n < 64 ==> 0 < (1 << n) <= UINT64_MAX;
}
*/

#define REGIONS_LOOP \
    loop assigns i; \
    loop variant memory->region_count - i;
#define PAGES_LOOP \
    loop assigns page; \
    loop variant last - page;

#include "proofs/memory_contracts.h"

#include "base/guest_memory.c"
