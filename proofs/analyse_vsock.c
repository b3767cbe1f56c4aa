/* One packet from the guest, for no connection or for one in any state. */
#include "proofs/models.h"

#include "devices/vsock/from_guest.c"

static struct connection some_connection;

struct connection *connection_find(struct vsock *vsock, uint32_t host_port, uint32_t guest_port)
{
    ANY(some_connection);
    return anything ? &some_connection : NULL;
}

struct connection *vsock_dial(struct vsock *vsock, uint32_t host_port, uint32_t guest_port)
{
    return connection_find(vsock, host_port, guest_port);
}

/*@ requires \valid_read(connection); assigns \nothing; */
void set_add(struct vsock *vsock, struct connection_set *set, const struct connection *connection);
/*@ requires \valid(connection); assigns \nothing; */
void connection_close(struct vsock *vsock, struct connection *connection);
/*@ requires \valid(connection); assigns \nothing; */
void connection_reset(struct vsock *vsock, struct connection *connection);
/*@ requires \valid(connection); assigns \nothing; */
void vsock_confirm(struct vsock *vsock, struct connection *connection);
/*@ requires \valid(connection); assigns \nothing; */
void vsock_forward(struct vsock *vsock, struct connection *connection, struct iov_list *bytes);
/*@ assigns \nothing; */
void vsock_queue_reset(struct vsock *vsock, struct vsock_route route);
/*@ assigns \nothing; */
void virtio_work_again(struct virtio_device *device);

int main(void)
{
    static struct vsock vsock;
    static struct vsock_memory memory;

    ANY(vsock.cid), ANY(vsock.device.counters);
    vsock.memory = &memory;
    vsock_serve_tx(&vsock);
    return 0;
}
