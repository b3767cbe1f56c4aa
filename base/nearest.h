/* Finds the valid name that a mistyped one was meant to be. Any thread. */
#pragma once

#include "base/util.h"

struct nearest {
    const char *typed;
    const char *name; /* The best offer so far, or NULL. */
    unsigned distance;
};

void nearest_offer(struct nearest *nearest, const char *name);

/* Whether the best offer is like enough to be worth suggesting. */
bool nearest_is_near(const struct nearest *nearest);
