/* Included first: what gcc, glibc and Linux have, and Frama-C and its C library lack. */
#pragma once

#undef __SIZEOF_INT128__
#define _Alignas(alignment)
#define CLOCK_REALTIME_COARSE  5
#define CLOCK_MONOTONIC_COARSE 6
#define IPPROTO_MH 135

/*@ assigns \result \from value; */
unsigned htobe32(unsigned value);
