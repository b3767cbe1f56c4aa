#include "host/image/tool/cpu.h"

#include <stddef.h>
#include <sys/auxv.h>

const char cpu_architecture[] = "arm64";
/* Version 9 is left out, since its programs may use SVE, which a guest does not get. */
const char *const cpu_variants[] = {"v8", "v8.1", "v8.2", NULL};

int cpu_variant_count(void)
{
    const unsigned long needed_by_v8_1 = HWCAP_ATOMICS | HWCAP_ASIMDRDM | HWCAP_CRC32;
    unsigned long features = getauxval(AT_HWCAP);

    if ((features & needed_by_v8_1) != needed_by_v8_1)
        return 1;
    return features & HWCAP_DCPOP ? 3 : 2;
}
