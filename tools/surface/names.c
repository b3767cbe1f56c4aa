#include "tools/surface/names.h"

#include "host/common/public_error.h"

#include <liburing.h>
#include <limits.h>
#include <linux/virtio_blk.h>
#include <linux/virtio_console.h>
#include <linux/virtio_net.h>
#include <linux/virtio_ring.h>
#include <linux/virtio_vsock.h>
#include <string.h>
#include <sys/resource.h>

/* clang-format off */
#define BLOCK(group, prefix, name) {group, VIRTIO_ID_BLOCK, prefix##name, #name}
#define NET(group, prefix, name)   {group, VIRTIO_ID_NET, prefix##name, #name}
#define VSOCK(name)                {NAME_REQUEST, VIRTIO_ID_VSOCK, VIRTIO_VSOCK_OP_##name, #name}
#define ANY(group, prefix, name)   {group, 0, prefix##name, #name}

static const struct {
    enum name_group group;
    unsigned device_id, number;
    const char *name;
} names[] = {
    ANY(NAME_FEATURE, VIRTIO_F_, VERSION_1),
    ANY(NAME_FEATURE, VIRTIO_RING_F_, INDIRECT_DESC),
    ANY(NAME_FEATURE, VIRTIO_RING_F_, EVENT_IDX),

    BLOCK(NAME_FEATURE, VIRTIO_BLK_F_, SIZE_MAX),
    BLOCK(NAME_FEATURE, VIRTIO_BLK_F_, SEG_MAX),
    BLOCK(NAME_FEATURE, VIRTIO_BLK_F_, RO),
    BLOCK(NAME_FEATURE, VIRTIO_BLK_F_, BLK_SIZE),
    BLOCK(NAME_FEATURE, VIRTIO_BLK_F_, FLUSH),
    BLOCK(NAME_FEATURE, VIRTIO_BLK_F_, DISCARD),
    BLOCK(NAME_FEATURE, VIRTIO_BLK_F_, WRITE_ZEROES),
    BLOCK(NAME_REQUEST, VIRTIO_BLK_T_, IN),
    BLOCK(NAME_REQUEST, VIRTIO_BLK_T_, OUT),
    BLOCK(NAME_REQUEST, VIRTIO_BLK_T_, FLUSH),
    BLOCK(NAME_REQUEST, VIRTIO_BLK_T_, GET_ID),
    BLOCK(NAME_REQUEST, VIRTIO_BLK_T_, DISCARD),
    BLOCK(NAME_REQUEST, VIRTIO_BLK_T_, WRITE_ZEROES),
    {NAME_QUEUE, VIRTIO_ID_BLOCK, 0, "requests"},

    NET(NAME_FEATURE, VIRTIO_NET_F_, CSUM),
    NET(NAME_FEATURE, VIRTIO_NET_F_, GUEST_CSUM),
    NET(NAME_FEATURE, VIRTIO_NET_F_, MAC),
    NET(NAME_FEATURE, VIRTIO_NET_F_, GUEST_TSO4),
    NET(NAME_FEATURE, VIRTIO_NET_F_, GUEST_TSO6),
    NET(NAME_FEATURE, VIRTIO_NET_F_, HOST_TSO4),
    NET(NAME_FEATURE, VIRTIO_NET_F_, HOST_TSO6),
    NET(NAME_FEATURE, VIRTIO_NET_F_, MRG_RXBUF),
    NET(NAME_REQUEST, VIRTIO_NET_HDR_, GSO_NONE),
    NET(NAME_REQUEST, VIRTIO_NET_HDR_, GSO_TCPV4),
    NET(NAME_REQUEST, VIRTIO_NET_HDR_, GSO_TCPV6),

    VSOCK(REQUEST), VSOCK(RESPONSE), VSOCK(RST), VSOCK(SHUTDOWN), VSOCK(RW),
    VSOCK(CREDIT_UPDATE), VSOCK(CREDIT_REQUEST),
    {NAME_QUEUE, VIRTIO_ID_VSOCK, 2, "events"},

    {NAME_FEATURE, VIRTIO_ID_CONSOLE, VIRTIO_CONSOLE_F_SIZE, "SIZE"},
    {NAME_QUEUE, 0, 0, "receive"},
    {NAME_QUEUE, 0, 1, "transmit"},

    ANY(NAME_RING_OPERATION, IORING_OP_, READV),
    ANY(NAME_RING_OPERATION, IORING_OP_, WRITEV),
    ANY(NAME_RING_OPERATION, IORING_OP_, FSYNC),
    ANY(NAME_RING_OPERATION, IORING_OP_, FALLOCATE),
    ANY(NAME_RING_REGISTER, IORING_REGISTER_, FILES_UPDATE),
    ANY(NAME_RING_REGISTER, IORING_REGISTER_, ENABLE_RINGS),
    {NAME_RING_FLAG, 0, IOSQE_FIXED_FILE_BIT, "FIXED_FILE"},

    ANY(NAME_LIMIT, RLIMIT_, NOFILE),
    ANY(NAME_LIMIT, RLIMIT_, CORE),
    ANY(NAME_LIMIT, RLIMIT_, MEMLOCK),
    ANY(NAME_LIMIT, RLIMIT_, MSGQUEUE),
    ANY(NAME_LIMIT, RLIMIT_, NICE),
    ANY(NAME_LIMIT, RLIMIT_, RTPRIO),
};
/* clang-format on */

json_t *name_of(enum name_group group, unsigned device_id, unsigned number)
{
    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        if (names[i].group == group && names[i].number == number &&
            (names[i].device_id == device_id || names[i].device_id == 0))
            return json_string(names[i].name);
    }
    return json_sprintf("%u", number);
}

json_t *text_of(const char *text)
{
    json_t *exact = json_string(text);
    char mended[PATH_MAX];

    if (exact)
        return exact;
    text_sanitize(mended, sizeof(mended), text, strlen(text));
    return json_string(mended);
}
