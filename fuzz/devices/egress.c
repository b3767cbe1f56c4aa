/* The egress filter on a run of frames, and its rules as text. */
#include "fuzz/devices/input.h"
#include "fuzz/devices/policy.h"

#include <assert.h>
#include <string.h>

static void try_as_rule(const uint8_t *data, size_t size_bytes)
{
    AUTO_FREE char *text = strndup((const char *)data, size_bytes);
    char written[EGRESS_RULE_TEXT_MAX];
    struct egress_rule rule, again;
    struct error err;

    if (egress_rule_parse(text, &rule, &err) < 0)
        return;
    egress_rule_format(&rule, written);
    assert(egress_rule_parse(written, &again, &err) == 0);
    assert(rule.any_public == again.any_public && rule.prefix_bits == again.prefix_bits &&
           memcmp(rule.address, again.address, sizeof(rule.address)) == 0 &&
           rule.port_first == again.port_first && rule.port_last == again.port_last);
}

static void try_frame(struct filter *filter)
{
    struct frame frame = input_frame();
    size_t present = min_u64(frame.length, FILTER_COPY_BYTES);
    struct packet packet;

    /* In the device, what lies past the frame is stale, and must not matter. */
    struct frame_copy stale = frame.copy;
    struct filter twin = *filter;
    memset(stale.bytes + present, 0xff, FILTER_COPY_BYTES - present);
    const char *reason = filter_judge(filter, &frame.copy, frame.length, &packet);
    assert(reason == filter_judge(&twin, &stale, frame.length, &packet));
    if (!reason)
        assert_within_policy(&frame.copy);

    if (packet.has_destination && address_is_public(filter, packet.datagram.destination))
        assert(packet.datagram.destination[0] < 0x40);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    struct egress_config config = egress_allowing(POLICY_RULES);
    struct filter filter = {0};
    struct error err;

    try_as_rule(data, size_bytes);
    assert(filter_init(&filter, &config, (uint8_t[])GUEST_MAC, &err) == 0);
    for (input_start(data, size_bytes); input_left();)
        try_frame(&filter);
    filter_destroy(&filter);
    return 0;
}
