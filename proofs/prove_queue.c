/* The virtqueue: its opening, the walker and the used ring, for any content of guest memory. */
#include "proofs/iov_contracts.h"
#include "virtio/queue.h"
#include "virtio/ring_access.h"

#define IS_OPEN \
    \valid(queue) && 1 <= queue->size <= VIRTQ_SIZE_MAX && is_ram(queue->memory) && \
    is_buffer(queue->descriptors, 16 * queue->size) && \
    is_buffer(queue->available, 6 + 2 * queue->size) && \
    is_buffer(queue->used, 6 + 8 * queue->size) && \
    in_ram(queue->memory, queue->used, 6 + 8 * queue->size)

/*@
// The layout never changes, so here its two predicates depend on no state of memory.
axiomatic Layout {
    predicate is_ram(struct guest_memory *memory);
    predicate in_ram(struct guest_memory *memory, void *start, integer length);
}

predicate is_open(struct virtq *queue) = IS_OPEN;

// As one that is all zeros is.
predicate is_closed(struct virtq *queue) =
    \valid(queue) && queue->size == 0 &&
    queue->next_used == queue->published == queue->interrupted_at;

predicate is_in_flight(struct virtq *queue, integer head) =
    head < queue->size && queue->in_flight[head] != 0;

predicate are_apart(struct virtq *queue, struct virtq_chain *chain) =
    \valid(chain) && \base_addr(queue) != \base_addr(chain);

// The writable parts follow the readable ones, in the chain's own array.
predicate is_laid_out(struct virtq_chain *chain, integer most) =
    chain->readable.parts == &chain->parts[0] &&
    chain->writable.parts == &chain->parts[chain->readable.count] &&
    chain->readable.count + chain->writable.count <= most;
*/

#define CHAIN_HOLDS(clause, most) \
    clause is_laid_out(chain, most); \
    clause chain->readable.size_bytes + chain->writable.size_bytes <= UINT32_MAX; \
    clause has_sound_parts(chain->readable.parts, chain->readable.count); \
    clause has_sound_parts(chain->writable.parts, chain->writable.count); \
    clause chain->readable.size_bytes == total(chain->readable.parts, chain->readable.count); \
    clause chain->writable.size_bytes == total(chain->writable.parts, chain->writable.count);
#define LISTS chain->readable, chain->writable, chain->parts[0 .. VIRTQ_CHAIN_MAX - 1]

#include "proofs/memory_contracts.h"

/* Nothing is promised of what a load returns: the guest may have changed it since any other. */

/*@ requires is_buffer(field, 2); assigns \nothing; */
static inline uint16_t load_acquire(const uint8_t *field);
/*@ requires is_buffer(field, 2); assigns \nothing; */
static inline void store_release(uint8_t *field, uint16_t value);
/*@ requires is_buffer(entry, 16); assigns \nothing; */
static inline struct vring_desc load_descriptor(const uint8_t *entry);
/*@ requires is_buffer(entry, 8); assigns \nothing; */
static inline void store_used(uint8_t *entry, uint16_t head, uint32_t written_bytes);
/*@ assigns \nothing; */
static inline void barrier_store_load(void);
/*@ assigns \nothing; */
static inline int vring_need_event(__u16 event_idx, __u16 new_idx, __u16 old);

/*@ requires \valid(queue);
    assigns *queue; */
void virtq_close(struct virtq *queue);

/*@ requires \valid(queue) && is_ram(memory) && \valid_read(layout);
    assigns *queue;
    ensures \result == \null ==> IS_OPEN; */
const char *virtq_open(struct virtq *queue, const struct guest_memory *memory,
                       const struct virtq_layout *layout, uint64_t features, uint16_t index);

/*@ requires is_open(queue); assigns \nothing; */
uint16_t virtq_offered(const struct virtq *queue);
/*@ requires is_open(queue); assigns \nothing; */
static uint16_t ask_for_notification(struct virtq *queue, uint16_t seen);
/*@ requires is_open(queue); assigns \nothing; */
bool virtq_await(struct virtq *queue, uint16_t target);

#define TAKEN(clause) clause \result == \null ==>
/*@ requires is_ram(memory) && \valid(chain);
    CHAIN_HOLDS(requires, VIRTQ_CHAIN_MAX - 1)
    assigns LISTS;
    CHAIN_HOLDS(TAKEN(ensures), \old(chain->readable.count + chain->writable.count) + 1) */
static const char *add_buffer(const struct guest_memory *memory, enum virtq_direction direction,
                              struct vring_desc descriptor, struct virtq_chain *chain);

/*@ requires is_open(queue) && are_apart(queue, chain);
    assigns LISTS;
    ensures \result == \null ==> chain->head < queue->size;
    CHAIN_HOLDS(TAKEN(ensures), VIRTQ_CHAIN_MAX) */
static const char *walk_chain(const struct virtq *queue, enum virtq_direction direction,
                              struct virtq_chain *chain);
#define WALKING_LOOP \
    loop invariant is_buffer(table, 16 * table_size); \
    loop invariant \at(chain->head < queue->size, Pre) || \
        (index == \at(chain->head, Pre) && table_size == \at(queue->size, Pre)); \
    CHAIN_HOLDS(loop invariant, buffers) \
    loop assigns buffers, table, table_size, index, may_go_indirect, LISTS; \
    loop variant VIRTQ_CHAIN_MAX - buffers + (may_go_indirect ? 1 : 0);

/*@ requires is_open(queue) && are_apart(queue, chain);
    assigns chain->head, LISTS, queue->next_available, queue->in_flight[0 .. VIRTQ_SIZE_MAX - 1];
    ensures \result == \null ==> is_in_flight(queue, chain->head);
    CHAIN_HOLDS(TAKEN(ensures), VIRTQ_CHAIN_MAX) */
static const char *take_chain(struct virtq *queue, enum virtq_direction direction,
                              struct virtq_chain *chain);

/*@ requires is_open(queue);
    assigns queue->fault, queue->seen_available; */
static bool has_available(struct virtq *queue);

/*@ requires (is_open(queue) || is_closed(queue)) && are_apart(queue, chain);
    assigns chain->head, LISTS, queue->next_available, queue->in_flight[0 .. VIRTQ_SIZE_MAX - 1],
        queue->fault, queue->seen_available;
    ensures \result != 0 ==> is_in_flight(queue, chain->head);
    CHAIN_HOLDS(ensures \result != 0 ==>, VIRTQ_CHAIN_MAX) */
bool virtq_pop(struct virtq *queue, enum virtq_direction direction, struct virtq_chain *chain);

/*@ requires is_open(queue) && is_in_flight(queue, head);
    assigns queue->in_flight[head]; */
static void release_head(struct virtq *queue, uint16_t head);
/*@ requires is_open(queue) && is_in_flight(queue, head);
    assigns queue->in_flight[head], queue->next_available; */
void virtq_unpop(struct virtq *queue, uint16_t head);
/*@ requires is_open(queue) && is_in_flight(queue, head);
    assigns queue->in_flight[head], queue->next_used; */
void virtq_complete(struct virtq *queue, uint16_t head, uint32_t written_bytes);
/*@ requires is_open(queue) || is_closed(queue);
    assigns queue->published; */
void virtq_publish(struct virtq *queue);
/*@ requires is_open(queue) && is_in_flight(queue, head);
    assigns queue->in_flight[head], queue->next_used, queue->published; */
void virtq_push(struct virtq *queue, uint16_t head, uint32_t written_bytes);
/*@ requires is_open(queue) || is_closed(queue);
    assigns queue->interrupted_at; */
bool virtq_take_interrupt(struct virtq *queue);

#include "virtio/queue.c"
