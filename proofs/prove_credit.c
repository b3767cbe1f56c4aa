/* Data that passes its check fits the connection's backlog, whatever its header says. */
#include "proofs/iov_contracts.h"

#include "devices/vsock/from_guest.c"

/*@
axiomatic Wrapping {
    axiom from_below: \forall integer n; -(1 << 32) <= n < 0 ==> (uint32_t)n == n + (1 << 32);
    axiom from_above: \forall integer n; (1 << 32) <= n < (1 << 33) ==> (uint32_t)n == n - (1 << 32);
}

// The guest has credit only for bytes that have left the backlog. The counts wrap.
logic integer uncredited(struct connection *c) = (uint32_t)(c->received_bytes - c->credited_bytes);

predicate is_within_credit(struct connection *c, integer more) =
    c->backlog.used_bytes + more <= uncredited(c) <= VSOCK_WINDOW_BYTES;
*/

/*@ requires is_within_credit(connection, bytes->size_bytes);
    assigns *connection, *bytes; */
void vsock_forward(struct vsock *vsock, struct connection *connection, struct iov_list *bytes);

/*@ requires \valid(counter); assigns *counter; */
static inline void virtio_count(_Atomic uint64_t *counter, uint64_t amount);

/*@ requires \valid(vsock) && \valid(connection) && is_sound(payload);
    requires \separated(connection, payload, &vsock->device);
    requires is_within_credit(connection, 0); */
static bool take_data(struct vsock *vsock, struct connection *connection, uint32_t length,
                      struct iov_list *payload);
