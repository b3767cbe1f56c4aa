/* What the iovec helpers need and promise. */
#pragma once

#include "proofs/util_contracts.h"
#include "virtio/iov.h"

#define SOUND_PARTS(parts, count) \
    \forall integer k; 0 <= k < count ==> \
        parts[k].iov_len > 0 && is_buffer(parts[k].iov_base, parts[k].iov_len)

/*@
axiomatic Total {
    // The sum of the first n lengths. The provers do no induction, so its laws are axioms.
    logic integer total{L}(struct iovec *parts, integer n) reads parts[0 .. n - 1].iov_len;

    // As a plain equation, this would be solved for n, and the provers could not match the axiom.
    predicate is_sum(integer n, integer a, integer b) = n == a + b;
    // Whether those lengths are the same in two states of memory.
    predicate agree{A, B}(struct iovec *parts, integer first, integer end) =
        \forall integer k; first <= k < end ==> \at(parts[k].iov_len, A) == \at(parts[k].iov_len, B);

    axiom of_none{L}: \forall struct iovec *p; total(p, 0) == 0;
    axiom only_grows{L}: \forall struct iovec *p, integer m, n;
        0 <= m < n ==> total(p, m) + p[m].iov_len <= total(p, n);
    axiom with_the_same{A, B}: \forall struct iovec *p, integer n;
        agree{A, B}(p, 0, n) ==> total{A}(p, n) == total{B}(p, n);
    axiom with_one_more{A, B}: \forall struct iovec *p, integer m, n;
        0 <= m && is_sum(n, m, 1) && agree{A, B}(p, 0, m) ==>
        total{B}(p, n) == total{A}(p, m) + \at(p[m].iov_len, B);
    axiom without_the_first{A, B}: \forall struct iovec *p, *q, integer k, m, n;
        0 <= k < n && q == p + k && is_sum(n, m, k) && agree{A, B}(p, k + 1, n) ==>
        total{B}(q, m) - \at(p[k].iov_len, B) ==
            total{A}(p, n) - total{A}(p, k) - \at(p[k].iov_len, A);
}

predicate is_buffer(void *start, integer length) = \valid((char *)start + (0 .. length - 1));

predicate has_sound_parts(struct iovec *parts, integer count) = SOUND_PARTS(parts, count);

predicate has_room(struct iov_list *list, integer more) =
    list->count + more <= UINT32_MAX && \valid(list->parts + (0 .. list->count + more - 1)) &&
    \separated(list, list->parts + (0 .. list->count + more - 1));

predicate is_sound(struct iov_list *list) =
    \valid(list) && has_room(list, 0) && has_sound_parts(list->parts, list->count) &&
    list->size_bytes == total(list->parts, list->count);

// How much of a range lies in a list.
logic integer overlap(integer size, integer offset, integer length) =
    \min(length, \max(0, size - offset));
*/

/*@ requires is_sound(list) && has_room(list, 1) && is_buffer(base, length);
    requires list->size_bytes + length <= UINT64_MAX;
    assigns list->count, list->size_bytes;
    assigns list->parts[list->count].iov_base, list->parts[list->count].iov_len;
    ensures list->parts == \old(list->parts);
    ensures list->count == \old(list->count) + (length > 0 ? 1 : 0);
    ensures list->size_bytes == \old(list->size_bytes) + length;
    ensures has_sound_parts(list->parts, list->count);
    ensures list->size_bytes == total(list->parts, list->count); */
void iov_append(struct iov_list *list, void *base, size_t length);

/*@ requires is_sound(list) && has_room(list, from->count) && is_sound(from);
    requires list->size_bytes + length <= UINT64_MAX;
    requires \separated(list, from->parts + (0 .. from->count - 1));
    requires \separated(list->parts + (0 .. list->count + from->count - 1),
                        from->parts + (0 .. from->count - 1));
    assigns list->count, list->size_bytes, list->parts[list->count .. list->count + from->count - 1];
    ensures is_sound(list);
    ensures list->count <= \old(list->count + from->count);
    ensures list->size_bytes <= \old(list->size_bytes) + length; */
void iov_append_range(struct iov_list *list, const struct iov_list *from, uint64_t offset,
                      uint64_t length);
#define APPENDING_LOOP \
    loop invariant i <= source.count && list->parts == \at(list->parts, Pre); \
    loop invariant has_sound_parts(source.parts, source.count); \
    loop invariant \at(list->count, Pre) <= list->count <= \at(list->count, Pre) + i; \
    loop invariant list->size_bytes + length == \at(list->size_bytes + length, Pre); \
    loop invariant has_sound_parts(list->parts, list->count); \
    loop invariant list->size_bytes == total(list->parts, list->count); \
    loop assigns i, offset, length, list->count, list->size_bytes, \
        \at(list->parts, Pre)[\at(list->count, Pre) .. \at(list->count + from->count, Pre) - 1]; \
    loop variant source.count - i;

/*@ requires is_sound(list);
    assigns *list, list->parts[0 .. list->count - 1];
    ensures list->count <= \old(list->count);
    ensures has_room(list, 0);
    ensures list->size_bytes == \max(0, \old(list->size_bytes) - length);
    ensures SOUND_PARTS(list->parts, list->count);
    ensures list->size_bytes == total(list->parts, list->count); */
void iov_skip(struct iov_list *list, uint64_t length);
#define SKIPPING_LOOP \
    loop invariant i < list->count && left + total(parts, i) == length; \
    loop assigns i, left; \
    loop variant list->count - i;

/*@ requires is_sound(list);
    assigns list->count, list->size_bytes, list->parts[0 .. list->count - 1].iov_len;
    ensures list->count <= \old(list->count);
    ensures has_sound_parts(list->parts, list->count);
    ensures list->size_bytes == total(list->parts, list->count);
    ensures list->size_bytes == \min(\old(list->size_bytes), length); */
void iov_truncate(struct iov_list *list, uint64_t length);

/*@ requires is_sound(list);
    assigns list->count, list->size_bytes, list->parts[0 .. list->count - 1].iov_len;
    ensures is_sound(list) && list->count <= \old(list->count);
    ensures \old(list->size_bytes) == 0 ? \result == \null : \valid(\result);
    ensures list->size_bytes == \max(0, \old(list->size_bytes) - 1); */
uint8_t *iov_take_last(struct iov_list *list);

/*@ requires is_sound(list) && is_buffer(to, length);
    assigns \nothing;
    ensures \result == overlap(list->size_bytes, offset, length); */
size_t iov_read(const struct iov_list *list, uint64_t offset, void *to, size_t length);

/*@ requires is_sound(list) && is_buffer(from, length);
    assigns \nothing;
    ensures \result == overlap(list->size_bytes, offset, length); */
size_t iov_write(const struct iov_list *list, uint64_t offset, const void *from, size_t length);

/*@ requires is_sound(list);
    assigns \nothing;
    ensures \result == overlap(list->size_bytes, offset, length); */
size_t iov_zero(const struct iov_list *list, uint64_t offset, size_t length);
#define VISITING_LOOP \
    loop invariant i <= list->count; \
    loop invariant offset == \max(0, \at(offset, Pre) - total(list->parts, i)); \
    loop invariant done == overlap(total(list->parts, i), \at(offset, Pre), length); \
    loop assigns i, offset, done; \
    loop variant list->count - i;

/*@ requires is_sound(to) && is_sound(from);
    assigns \nothing;
    ensures \result <= \max(0, to->size_bytes - offset); */
size_t iov_copy(const struct iov_list *to, uint64_t offset, const struct iov_list *from);
#define COPYING_LOOP \
    loop invariant i <= from->count && done <= \max(0, to->size_bytes - offset); \
    loop assigns i, done; \
    loop variant from->count - i;
