#include "devices/block/pace.h"

bool pace_count(struct pace *pace, uint64_t requests)
{
    pace->requests += requests;
    pace->turns++;
    /* A nap that gathered no more than one request only delayed it. That window cannot win. */
    if (pace->napping && requests <= 1)
        pace->plain_ns = 0;
    return pace->requests >= PACE_WINDOW_REQUESTS || (pace->napping && pace->plain_ns == 0);
}

void pace_judge(struct pace *pace, uint64_t now_ns)
{
    uint64_t each_ns = (now_ns - pace->start_ns) / max_u64(pace->requests, 1);
    bool napping;

    pace->streak = min_u64(pace->streak + 1, PACE_STREAK_MAX);
    if (pace->napping) {
        /* Naps add latency, so they must raise the rate by a fifth. */
        bool helped = each_ns + each_ns / 5 < pace->plain_ns;

        napping = helped && pace->streak < PACE_STREAK_MAX;
        pace->patience = helped ? 0 : min_u64(4 * (pace->patience + 1), PACE_STREAK_MAX);
    } else {
        /* Naps do nothing for slow requests, or for those that come in batches already. */
        bool slow = each_ns >= PACE_NAP_NS;

        napping = !slow && pace->requests < 2 * pace->turns && pace->streak >= pace->patience;
        /* After a lull, the load may be of another kind. */
        pace->patience = slow ? 0 : pace->patience;
        pace->plain_ns = each_ns;
    }
    if (napping != pace->napping)
        pace->streak = 0;
    pace->napping = napping;
    pace->start_ns = now_ns;
    pace->requests = pace->turns = 0;
}
