/*
 * When a disk's thread should nap between turns. Where it shares a CPU with a vCPU, each kick lets
 * it preempt the guest and answer at once, so a deep queue runs one request at a time. During a nap
 * the guest queues several. Only a trial tells such a guest from one that waits for each answer.
 *
 * Requests are timed in windows. This is arithmetic alone, for the device's thread.
 */
#pragma once

#include "base/util.h"

#define PACE_NAP_NS          (100 * NS_PER_US)
#define PACE_WINDOW_REQUESTS 32
/* The most windows in one mode before the other is tried. */
#define PACE_STREAK_MAX 64

/* All zeros is a disk that has been idle. */
struct pace {
    bool napping;                       /* The verdict: whether to nap after each turn. */
    uint64_t start_ns, requests, turns; /* Of this window. */
    uint64_t plain_ns;                  /* What a request took in the last window without naps. */
    unsigned streak;                    /* The windows since the mode changed. */
    unsigned patience;                  /* The windows to let pass before the next trial. */
};

/* A turn has completed that many requests, and no work is left. Returns whether to judge. */
bool pace_count(struct pace *pace, uint64_t requests);
/* Ends the window, and sets `napping` for the next. */
void pace_judge(struct pace *pace, uint64_t now_ns);
