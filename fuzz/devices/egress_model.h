/* One egress policy, frames to try against it, and a second opinion on those that pass. */
#pragma once

#include "tests/unit/devices/frames.h"

const struct egress_config *policy(void);

/* A well-formed frame, bent as the input says. */
struct ethernet_frame input_frame(void);

void require_within_policy(const struct frame_copy *frame);
