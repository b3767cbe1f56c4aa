#include "host/migrate/convergence.h"

/* How long the rest may take to send: with the guest paused, and with only its disks held. */
#define PAUSE_MS 10
#define HOLD_MS  200
/* Even an idle guest writes about this much. */
#define LEAST_BYTES (256 * KIB)
/* A round that does not shrink to this part of the one before is not getting anywhere. */
#define PROGRESS_PERCENT 70
#define ROUNDS_MAX       30
#define HELD_ROUNDS_MAX  10

static const unsigned slow_percents[] = {0, 50, 75, 90, 97};

void convergence_note_round(struct convergence *convergence, uint64_t bytes, uint64_t time_ns)
{
    /* A smaller round shows the link's delay more than its speed. */
    if (bytes >= LEAST_BYTES)
        convergence->bytes_per_s = bytes * 1000 / (time_ns / NS_PER_MS + 1);
    convergence->rounds++;
}

bool convergence_judge(struct convergence *convergence, uint64_t memory_bytes, uint64_t disk_bytes)
{
    uint64_t bytes = memory_bytes + disk_bytes, last_bytes = convergence->last_bytes;
    uint64_t budget_ms = convergence->holds_disks ? PAUSE_MS : HOLD_MS;
    bool fits = bytes <= max_u64(convergence->bytes_per_s * budget_ms / 1000, LEAST_BYTES);
    bool stalls = !fits && last_bytes > 0 && bytes * 100 > last_bytes * PROGRESS_PERCENT;
    bool is_hopeless = stalls && convergence->slow_level + 1 == ARRAY_SIZE(slow_percents);

    if (stalls && !is_hopeless)
        convergence->slow_percent = slow_percents[++convergence->slow_level];
    convergence->last_bytes = bytes;
    if (convergence->holds_disks)
        return ++convergence->held_rounds >= HELD_ROUNDS_MAX ||
               (disk_bytes == 0 && (fits || is_hopeless));
    convergence->holds_disks = fits || is_hopeless || convergence->rounds >= ROUNDS_MAX;
    return false;
}
