/*
 * An 82093AA I/O APIC that knows only edges: every pin that is not masked becomes a message. It
 * holds no lock and calls nothing; irq_routes.c does both.
 */
#pragma once

#include "base/state.h"

#define IOAPIC_PINS_MAX 48

struct ioapic {
    unsigned pin_count;
    uint8_t id, selected;
    uint64_t entries[IOAPIC_PINS_MAX];
};

/* A message-signalled interrupt. Both are 0 for a pin that delivers nothing. */
struct ioapic_route {
    uint32_t address, data;
};

void ioapic_init(struct ioapic *ioapic, unsigned pin_count);
uint32_t ioapic_read(const struct ioapic *ioapic, uint64_t offset);
/* Returns whether a route changed. */
bool ioapic_write(struct ioapic *ioapic, uint64_t offset, uint32_t value);
struct ioapic_route ioapic_route(const struct ioapic *ioapic, unsigned pin);
void ioapic_state(struct ioapic *ioapic, struct state *state);

static inline bool ioapic_same_route(struct ioapic_route a, struct ioapic_route b)
{
    return a.address == b.address && a.data == b.data;
}
