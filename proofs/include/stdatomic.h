/* Frama-C has no atomics. Its proofs are of one thread, in which these are plain accesses. */
#pragma once

#include <stdint.h>

#define _Atomic
#define atomic_thread_fence(order)                  ((void)0)
#define atomic_load_explicit(object, order)         (*(object))
#define atomic_store_explicit(object, value, order) (*(object) = (value))
#define __atomic_load_n(object, order)              (*(object))
#define __atomic_store_n(object, value, order)      (*(object) = (value))

/* Only for the dirty bitmap, which no proved code reads. */
#define atomic_fetch_or_explicit(word, bits, order) set_bits(word, bits)
/*@ requires \valid(word);
    assigns \nothing; */
void set_bits(uint64_t *word, uint64_t bits);

/* Only for flags. */
#define atomic_exchange(flag, value) exchange_flag(flag, value)
/*@ requires \valid(flag);
    assigns *flag \from value;
    assigns \result \from *flag;
    ensures \result == 0 || \result == 1; */
_Bool exchange_flag(_Bool *flag, _Bool value);
