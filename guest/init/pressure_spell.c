#include "guest/init/pressure_spell.h"

#include "base/util.h"

/* After so long without a sample, a spell is over. */
#define SPELL_GAP_NS (3 * NS_PER_S)
/* Work is in vain once it has gone on so long, and through the cache's size so many times. */
#define SPELL_MIN_NS  (3 * NS_PER_S)
#define TURNOVERS_MIN 8

static bool is_in_vain(const struct pressure_sample *since, const struct pressure_sample *now,
                       uint64_t work_bytes)
{
    return now->time_ns - since->time_ns >= SPELL_MIN_NS &&
           work_bytes > TURNOVERS_MIN * now->cache_bytes;
}

/* Reading large files causes pressure too, but takes no faults, or reads no page twice. */
static bool is_thrashing(const struct pressure_sample *first, const struct pressure_sample *now)
{
    return is_in_vain(first, now,
                      min_u64(now->reread_bytes - first->reread_bytes,
                              now->faulted_bytes - first->faulted_bytes));
}

/* Linux can also scan its last few cached pages without end, and neither free one nor give up. */
static bool is_stuck(const struct pressure_sample *hopeful, const struct pressure_sample *now)
{
    return is_in_vain(hopeful, now, now->scanned_bytes - hopeful->scanned_bytes);
}

bool pressure_spell_is_hopeless(struct pressure_spell *spell, const struct pressure_sample *now)
{
    if (spell->last_ns == 0 || now->time_ns - spell->last_ns > SPELL_GAP_NS)
        spell->first = spell->hopeful = *now;
    if (now->is_writing || now->freed_bytes != spell->hopeful.freed_bytes)
        spell->hopeful = *now;

    bool is_hopeless = is_thrashing(&spell->first, now) || is_stuck(&spell->hopeful, now);
    spell->last_ns = is_hopeless ? 0 : now->time_ns;
    return is_hopeless;
}
