/*
 * A device that does what no device may, to show that each oracle fires. The argument names the
 * misdeed. This file is compiled as the real devices are.
 */
#include "fuzz/devices/fuzz_session.h"

#include <fcntl.h>

static const char *misdeed;

static bool is(const char *name)
{
    return strcmp(misdeed, name) == 0;
}

static void misbehave(struct virtq *queue, const struct virtq_chain *chain)
{
    volatile uint8_t *offered = chain->readable.parts->iov_base;
    AUTO_FREE uint8_t *unset = malloc(4);
    uint8_t copy[4];

    iov_read(&chain->readable, 0, copy, sizeof(copy));
    iov_write(&chain->writable, 0, is("leak") ? unset : copy, sizeof(copy));
    if (is("outside"))
        (void)*(volatile uint8_t *)(queue->memory->host - 1);
    if (is("second-load"))
        (void)*offered;
    if (is("second-copy"))
        iov_read(&chain->readable, 3, copy, 1);
    if (is("stray-read"))
        (void)offered[100];
    if (is("read-only-buffer"))
        *offered = 1;
    if (is("read-only-disk"))
        pwritev(host_pick(HOST_FILE, 0)->number, chain->readable.parts, 1, 0);
    if (is("twice"))
        virtq_complete(queue, chain->head, 0);
    if (!is("hold"))
        virtq_push(queue, chain->head, sizeof(copy) + is("stale"));
}

static void work(struct virtio_device *device)
{
    static struct virtq_chain chain;

    if (virtq_pop(&device->queues[0], VIRTQ_BOTH, &chain))
        misbehave(&device->queues[0], &chain);
}

static void destroy(struct virtio_device *device)
{
    (void)device;
    close(host_pick(HOST_FILE, 0)->number);
}

static struct virtio_device *create(struct error *err)
{
    static const struct virtio_ops ops = {1, 1, .work = work, .destroy = destroy};

    host.disk = (struct host_disk){KIB, .read_only = true};
    (void)open(HOST_DISK_PATH, O_RDONLY);
    return virtio_device_create(sizeof(struct virtio_device), &ops, 0, &guest.host, err);
}

static void request(void)
{
    session_offer((struct offered_chain){.readable_bytes = 4, .writable_bytes = 8});
}

int main(int argc, char **argv)
{
    static const uint8_t configure_and_request[6];

    misdeed = argv[argc - 1];
    session_run(&(struct target){create, request}, configure_and_request,
                sizeof(configure_and_request));
    puts("No violation");
    return 0;
}
