/* One access to a device's registers: at any offset, of any width, in any state. */
#include "proofs/models.h"

#include <string.h>

static struct virtio_device device;

/* The configuration space lies inside the device, whose end is all that Frama-C would check. */
/*@ requires \base_addr((char *)from) == \base_addr((char *)&device) ==>
        (char *)from + length <= (char *)&device.config[0] + VIRTIO_CONFIG_MAX_BYTES;
    assigns \nothing; */
void must_stay_in_config(const void *from, size_t length);
#define memcpy(to, from, length) (must_stay_in_config(from, length), memcpy(to, from, length))

#include "virtio/mmio.c"

/*@ assigns *word \from \nothing; */
void futex_wait(uint32_t *word, uint32_t seen);

int main(void)
{
    static struct virtio_ops ops;
    static const struct virtio_host host;
    size_t length = any_up_to(sizeof(uint64_t));
    uint8_t room[sizeof(uint64_t)], *data = room;

    ANY(device.registers), ANY(device.config), ANY(device.from_driver), ANY(device.live_queues);
    ANY(device.offered_features), ANY(device.interrupt_status), ANY(device.config_generation);
    device.needs_reset = anything, device.probed = anything, device.config_unread = anything;
    ANY(ops.device_id), ANY(ops.offered_queue_size);
    ops.queue_count = any_up_to(VIRTIO_QUEUES_MAX);
    device.ops = &ops;
    device.host = &host;

    /*@ split length; */
    if (length > 0)
        data += sizeof(room) - length;
    if (anything) {
        virtio_mmio_read(&device, anything, data, length);
        must_be_initialized(data, length);
    } else {
        Frama_C_make_unknown((char *)data, length);
        virtio_mmio_write(&device, anything, data, length);
    }
    return 0;
}
