/* The accesses that prove_queue.c takes on trust: each stays in the bytes that it asks for. */
#include "proofs/models.h"

#include "virtio/ring_access.h"

int main(void)
{
    uint8_t field[2], used[8], descriptor[16];

    store_release(field, anything);
    store_used(used, anything, anything);
    must_be_initialized(field, sizeof(field));
    must_be_initialized(used, sizeof(used));

    ANY(descriptor);
    struct vring_desc copy = load_descriptor(descriptor);
    must_be_initialized(&copy, sizeof(copy));
    return load_acquire(field);
}
