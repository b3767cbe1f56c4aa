/* The egress filter. A record is a spare byte, a length, and a frame's arguments or a rule's text.
 */
#include "fuzz/common/input.h"
#include "fuzz/common/oracle.h"
#include "fuzz/common/records.h"
#include "fuzz/devices/egress_model.h"

#define HEADER_BYTES 2

const struct record_format record_format = {0, HEADER_BYTES, 1, 1, true};

static void try_rule(const uint8_t *data, size_t size_bytes)
{
    AUTO_FREE char *text = strndup((const char *)data, size_bytes);
    char written[EGRESS_RULE_TEXT_MAX];
    struct egress_rule rule, again;
    struct error err;

    if (egress_rule_parse(text, &rule, &err) < 0)
        return;
    egress_rule_format(&rule, written);
    require(egress_rule_parse(written, &again, &err) == 0 && rule.any_public == again.any_public &&
                rule.prefix_bits == again.prefix_bits &&
                memcmp(rule.address, again.address, sizeof(rule.address)) == 0 &&
                rule.port_first == again.port_first && rule.port_last == again.port_last,
            "a rule changed when it was written and read again");
}

static void try_frame(struct filter *filter, struct filter *twin)
{
    struct ethernet_frame frame = input_frame();
    size_t present = min_u64(frame.length, FILTER_COPY_BYTES);
    struct packet packet;

    /* In the device, what lies past the frame is stale, and must not matter. */
    struct frame_copy stale = frame.copy;
    memset(stale.bytes + present, 0xff, FILTER_COPY_BYTES - present);
    const char *reason = filter_judge(filter, &frame.copy, frame.length, &packet);
    require(reason == filter_judge(twin, &stale, frame.length, &packet),
            "bytes past a frame's end changed the verdict");
    if (!reason)
        require_within_policy(&frame.copy);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    static struct filter fresh;
    struct error err;

    if (!fresh.config.enabled)
        require(filter_init(&fresh, policy(), (uint8_t[])GUEST_MAC, &err) == 0, err.message);

    struct filter filter = fresh, twin = fresh;
    for (size_t length; (length = record_bytes(data, size_bytes)) > 0; size_bytes -= length) {
        input_start(data + HEADER_BYTES, length - HEADER_BYTES);
        if (data[0] == 'r')
            try_rule(data + HEADER_BYTES, length - HEADER_BYTES);
        else
            try_frame(&filter, &twin);
        data += length;
    }
    return 0;
}
