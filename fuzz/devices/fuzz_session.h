/*
 * A device's whole life, as a run of steps: requests, the host's doings and failures, resets,
 * pauses, saves and loads, and a guest that writes to registers and rings as it likes.
 *
 * A step is a kind, a pace, a length, and that many bytes of arguments for input.h; arguments that
 * are zero ask for what is well formed. The first step's arguments configure the device.
 */
#pragma once

#include "devices/rate_limit.h"
#include "fuzz/common/input.h"
#include "fuzz/common/oracle.h"
#include "fuzz/host/fake_host.h"
#include "tests/unit/devices/driver.h"

/* A chain's bytes lie end to end: `head`, `filler` up to `readable_bytes`, then the writable. */
struct offered_chain {
    unsigned queue;
    const void *head;
    size_t head_bytes, readable_bytes, writable_bytes;
    uint8_t filler;
    size_t tail_bytes; /* Linux gives the head and these last bytes buffers of their own. */
    size_t alignment;  /* Of what follows the head; 0 for any. */
    uint8_t *data;     /* Where it all is. */
};

/* Each function reads its arguments from input.h. */
struct target {
    struct virtio_device *(*create)(struct error *err);
    /* The guest offers something, through session_offer(). */
    void (*request)(void);
    /* The host or the control thread does something. */
    void (*act)(void);
    /* Optional: a chain has come back to a guest that is still honest. */
    void (*used)(const struct offered_chain *offer, uint32_t length);
    /* Optional: a guest that is recycling has started its driver. */
    void (*start)(void);
};

struct fuzz_session {
    unsigned repetition; /* Of the step, from 0. */
    /* Every request so far came from the target and stayed as it was, so contents are known. */
    bool honest;
    bool recycling; /* As Linux does, the guest stocks receive buffers and gives each back. */
};

extern struct fuzz_session session;

void session_run(const struct target *target, const uint8_t *data, size_t size_bytes);

/* Offers a chain, split as the input says. Returns its bytes, or NULL if there is no room. */
uint8_t *session_offer(struct offered_chain offer);

/* Offers buffers to fill. This ends the step's input. */
void session_stock(unsigned queue, unsigned count, size_t length);

/* Mostly none. */
struct rate_limit_config input_rate_limit(void);
/* For a stream's far end. Mostly without limit. */
size_t input_room(void);
