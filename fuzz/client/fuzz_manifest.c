/* A snapshot's manifest. Whatever it accepts must survive being written and read again. */
#include "host/keeper/manifest.h"

#include <assert.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct manifest first, second;
    struct error err;

    if (manifest_parse((const char *)data, size, &first, &err) < 0)
        return 0;

    AUTO_FREE char *text = manifest_format(&first);
    int result = manifest_parse(text, strlen(text), &second, &err);
    assert(result == 0 && first.disks.count == second.disks.count);
    assert(disks_scratch_bytes(&first.disks) == disks_scratch_bytes(&second.disks));
    return 0;
}
