#include "host/image/tool/cpu.h"

#include <stddef.h>
#include <sys/platform/x86.h>

#define HAS(feature) CPU_FEATURE_ACTIVE(feature)

const char cpu_architecture[] = "amd64";
const char *const cpu_variants[] = {"v1", "v2", "v3", "v4", NULL};

/* The micro-architecture levels of the x86-64 psABI. */
int cpu_variant_count(void)
{
    if (!(HAS(CMPXCHG16B) && HAS(LAHF64_SAHF64) && HAS(POPCNT) && HAS(SSE3) && HAS(SSSE3) &&
          HAS(SSE4_1) && HAS(SSE4_2)))
        return 1;
    if (!(HAS(AVX) && HAS(AVX2) && HAS(BMI1) && HAS(BMI2) && HAS(F16C) && HAS(FMA) && HAS(LZCNT) &&
          HAS(MOVBE)))
        return 2;
    /* The last is bit 31 of its register, for which glibc's header overflows an int. */
    if (!(HAS(AVX512F) && HAS(AVX512BW) && HAS(AVX512CD) && HAS(AVX512DQ) &&
          __builtin_cpu_supports("avx512vl")))
        return 3;
    return 4;
}
