/* One egress policy, frames to try against it, and a second opinion on those that pass. */
#pragma once

#include "tests/unit/devices/frames.h"

#define POLICY_RULES "192.0.2.0/24:443 [2001:db8::/32]:443 198.51.100.1"

/* A well-formed frame, bent as the input says. */
struct frame input_frame(void);

/* Aborts unless the policy lets this frame leave. */
void assert_within_policy(const struct frame_copy *frame);
