/* The net device, on a stand-in for a tap or for passt, with and without the egress filter. */
#include "fuzz/devices/policy.h"
#include "fuzz/devices/session.h"
#include "tests/unit/devices/fake_tap.h"

#include <endian.h>
#include <sys/socket.h>

#define HEADER sizeof(struct virtio_net_hdr_v1)

static bool on_passt, filtered;

static void attach(uint8_t variant)
{
    struct net_config config = {.mac = GUEST_MAC};

    on_passt = variant & 1;
    filtered = variant & 2;
    fake_tap.without_header = (variant & 14) == 12;
    if (filtered)
        config.egress = egress_allowing(POLICY_RULES);
    if (variant & 16)
        config.rx_limit = config.tx_limit = (struct rate_limit_config){{1000, 1000}, {3, 1000}};
    session_path(config.name, sizeof(config.name), "passt");
    (on_passt ? fake_passt_attach : fake_tap_attach)(config);
}

static void request(void)
{
    if (input_choice(2)) {
        struct frame frame = input_frame();

        session_offer(1, &frame.copy, sizeof(frame.copy), HEADER + frame.length, 0);
    } else {
        session_offer(0, NULL, 0, 0, input_number() % (128 * KIB));
    }
}

static void host(void)
{
    static union {
        uint8_t bytes[128 * KIB];
        struct frame_copy frame;
        uint32_t prefix;
    } buffer;
    size_t length = input_number() % sizeof(buffer);

    switch (input_choice(8)) {
    case 0:
    case 1:
    case 2:
    case 3:
        buffer.prefix = on_passt ? htobe32(length - sizeof(buffer.prefix)) : 0;
        input_bend(buffer.bytes, sizeof(buffer.prefix));
        send(fake_tap.far_fd, buffer.bytes, length, MSG_DONTWAIT);
        break;
    case 4:
        shutdown(fake_tap.far_fd, (int)(length % 3));
        break;
    default:
        while (recv(fake_tap.far_fd, buffer.bytes, sizeof(buffer), MSG_DONTWAIT) > 0) {
            if (filtered && !on_passt)
                assert_within_policy(&buffer.frame);
        }
        break;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    session_run(&(struct target){attach, request, host}, data, size_bytes);
    return 0;
}
