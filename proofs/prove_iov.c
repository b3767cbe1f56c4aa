/* The iovec helpers, for any list. */
#include "base/observe.h"
#include "proofs/iov_contracts.h"

/* No proof looks at the bytes in a buffer, so it does not matter that these two change some. */

/*@ requires is_buffer(to, length) && is_buffer(from, length);
    assigns \nothing; */
static inline void observed_copy(void *to, const void *from, size_t length);
/*@ requires is_buffer(to, length);
    assigns \nothing; */
static inline void observed_zero(void *to, size_t length);

#include "virtio/iov.c"

/*@ requires is_sound(list) && (action == IOV_ZERO || is_buffer(bytes, length));
    assigns \nothing;
    ensures \result == overlap(list->size_bytes, offset, length); */
static inline size_t visit(const struct iov_list *list, uint64_t offset, uint8_t *bytes,
                           size_t length, enum iov_action action);
