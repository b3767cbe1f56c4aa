/* A policy file. Whatever it accepts, the keeper must be able to read. */
#include "host/common/keeper_protocol.h"
#include "host/common/values.h"
#include "host/lib/guest_config.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct wire_buffer buffer = {0};
    struct settings settings = {0};
    struct forward_spec forward;
    struct error err;

    control_begin(&buffer, CONTROL_SETTINGS);
    if (policy_parse((const char *)data, size, "/base", &buffer, &err) == 0) {
        struct frame frame = buffered_frame(&buffer);

        assert((int)frame.type == CONTROL_SETTINGS);
        settings_read(&frame, &settings, &err);
        for (size_t i = 0; i < settings.forwards.count; i++)
            assert(parse_forward(settings.forwards.items[i], &forward, &err) == 0);
    }
    settings_free(&settings);
    wire_buffer_free(&buffer);
    return 0;
}
