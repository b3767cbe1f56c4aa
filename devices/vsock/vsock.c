/* The vsock device's set-up, its turn, and the reset of its transport after a load. */
#include "base/log.h"
#include "base/unix_socket.h"
#include "devices/vsock/vsock_internal.h"

#include <linux/virtio_ids.h>
#include <string.h>

static struct vsock *vsock_of(struct virtio_device *device)
{
    return CONTAINER_OF(device, struct vsock, device);
}

/*
 * A loaded guest believes in connections that are gone, and is told so by an event. On seeing it,
 * it drops every connection, new ones too: so nothing may reach it until then. It shows that it has
 * by offering the event's buffer again. Returns whether that is all over.
 */
static bool serve_events(struct vsock *vsock)
{
    struct virtq *queue = &vsock->device.queues[VSOCK_QUEUE_EVENT];
    struct virtq_chain *chain = &vsock->memory->chain;
    struct virtio_vsock_event event = {.id = VIRTIO_VSOCK_EVENT_TRANSPORT_RESET};

    if (queue->size == 0)
        vsock->event_due = vsock->event_unseen = false;
    if (vsock->event_due && virtq_pop(queue, VIRTQ_TO_GUEST, chain)) {
        /* The event of an earlier load may be unseen too. */
        vsock->event_seen_at =
            (vsock->event_unseen ? vsock->event_seen_at : virtq_offered(queue)) + 1;
        vsock->event_due = false;
        vsock->event_unseen = true;
        virtq_push(queue, chain->head, iov_write(&chain->writable, 0, &event, sizeof(event)));
    }
    if (vsock->event_unseen && !vsock->event_due)
        vsock->event_unseen = !virtq_await(queue, vsock->event_seen_at);
    return !vsock->event_due && !vsock->event_unseen;
}

/* In this order, a host's connection is put to the guest in the turn that accepts it. */
static void work(struct virtio_device *device)
{
    struct vsock *vsock = vsock_of(device);
    bool may_receive = serve_events(vsock);

    vsock_serve_tx(vsock);
    if (may_receive)
        vsock_accept(vsock);
    vsock_serve_host(vsock);
    vsock_serve_handshakes(vsock);
    if (may_receive)
        vsock_serve_rx(vsock);
    if (vsock->host_ready.count > 0)
        virtio_work_again(device);
}

static void notice(struct virtio_device *device, struct virtio_watch *watch)
{
    struct vsock *vsock = vsock_of(device);

    if (watch != &vsock->listener)
        set_add(vsock, &vsock->host_ready, CONTAINER_OF(watch, struct connection, socket));
}

static void drain(struct virtio_device *device)
{
    virtq_batch_release(&vsock_of(device)->memory->batch);
}

static void stop(struct virtio_device *device)
{
    struct vsock *vsock = vsock_of(device);

    for (unsigned slot = 0; slot < vsock->slots_used; slot++) {
        if (vsock->memory->connections[slot].state != CONNECTION_FREE)
            connection_close(vsock, &vsock->memory->connections[slot]);
    }
    vsock->reset_count = 0;
    vsock->event_due = vsock->event_unseen = false;
}

static void save_or_load(struct virtio_device *device, struct state *state)
{
    struct vsock *vsock = vsock_of(device);

    /* So that a late packet of an old connection cannot be taken for one of a new. */
    state_u32(state, &vsock->ports_used);
    state_bool(state, &vsock->event_unseen);
    state_u16(state, &vsock->event_seen_at);
    if (state->loading)
        vsock->event_due = true;
}

static void destroy(struct virtio_device *device)
{
    struct vsock *vsock = vsock_of(device);

    for (unsigned slot = 0; slot < vsock->slots_used; slot++) {
        if (vsock->memory->connections[slot].state != CONNECTION_FREE)
            close(vsock->memory->connections[slot].socket.fd);
    }
    close_fd(&vsock->listener.fd);
    virtio_unmap_buffer(vsock->memory, sizeof(*vsock->memory));
}

static const struct virtio_ops vsock_ops = {
    .device_id = VIRTIO_ID_VSOCK,
    .queue_count = VSOCK_QUEUE_COUNT,
    .work = work,
    .notice = notice,
    .stop = stop,
    .drain = drain,
    .state = save_or_load,
    .destroy = destroy,
};

static int set_up(struct vsock *vsock, const struct vsock_config *config, struct error *err)
{
    if (config->cid <= VSOCK_HOST_CID || config->cid == UINT32_MAX)
        return error_config(err, "vsock CID %u is reserved; use one from 3 to 4294967294",
                            config->cid);
    vsock->cid = config->cid;
    memcpy(vsock->device.config, &vsock->cid, sizeof(vsock->cid));
    vsock->memory = virtio_map_buffer(sizeof(*vsock->memory), err);
    if (!vsock->memory || unix_address(&vsock->address, config->path, err) < 0)
        return -1;
    if (strlen(config->path) + strlen("_65535") > UNIX_PATH_MAX_BYTES)
        log_warning("the guest cannot connect to a port if %s_PORT has more than %zu bytes; "
                    "use a shorter path",
                    config->path, UNIX_PATH_MAX_BYTES);

    vsock->listener.fd = unix_listen(config->path, err);
    if (vsock->listener.fd < 0)
        return -1;
    virtio_keep_fd(&vsock->device, vsock->listener.fd);
    if (virtio_watch_add(&vsock->device, &vsock->listener, EPOLLIN) < 0) {
        error_set(err, ERROR_HOST, "cannot watch %s: %m", config->path);
        unlink(config->path);
        return -1;
    }
    return 0;
}

struct virtio_device *vsock_create(const struct vsock_config *config,
                                   const struct virtio_host *host, struct error *err)
{
    struct vsock *vsock =
        virtio_device_create(sizeof(*vsock), &vsock_ops, VIRTIO_ROLE_VSOCK, host, err);

    if (!vsock)
        return NULL;
    vsock->listener.fd = -1;
    if (set_up(vsock, config, err) < 0) {
        virtio_device_destroy(&vsock->device);
        return NULL;
    }
    return &vsock->device;
}
