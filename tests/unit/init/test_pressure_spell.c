/* When thimble-init has the kernel end a spell of memory pressure. */
#include "base/util.h"
#include "guest/init/pressure_spell.h"
#include "tests/unit/unit.h"

#define CACHE_BYTES (200 * KIB)
#define SAMPLES     20
#define NEVER       0

/* What each sample adds to the one before it, and the first that is judged hopeless. */
static const struct {
    struct pressure_sample step;
    unsigned verdict_at;
} spells[] = {
    /* Programs' code is dropped and read again. */
    {{NS_PER_S, .reread_bytes = MIB, .faulted_bytes = MIB, .freed_bytes = MIB}, 4},
    /* The kernel scans, and frees nothing. */
    {{NS_PER_S, .scanned_bytes = 800 * MIB}, 4},
    /* The same, while it waits for a slow disk. */
    {{NS_PER_S, .is_writing = true, .scanned_bytes = 800 * MIB}, NEVER},
    /* A large file is read again and again. */
    {{NS_PER_S, .reread_bytes = 90 * MIB, .scanned_bytes = 800 * MIB, .freed_bytes = 90 * MIB},
     NEVER},
    /* A large file is mapped, and read once. */
    {{NS_PER_S, .faulted_bytes = 90 * MIB, .freed_bytes = 90 * MIB}, NEVER},
    /* Nothing is freed, but little is looked for. */
    {{NS_PER_S, .scanned_bytes = 4 * KIB}, NEVER},
    /* Each sample is a spell of its own. */
    {{4 * NS_PER_S, .reread_bytes = GIB, .faulted_bytes = GIB, .scanned_bytes = GIB}, NEVER},
};

START_TEST(only_work_in_vain_is_hopeless)
{
    const struct pressure_sample *step = &spells[_i].step;
    struct pressure_spell spell = {0};

    for (unsigned count = 1; count <= SAMPLES; count++) {
        struct pressure_sample now = {.time_ns = count * step->time_ns,
                                      .cache_bytes = CACHE_BYTES,
                                      .is_writing = step->is_writing,
                                      .reread_bytes = count * step->reread_bytes,
                                      .faulted_bytes = count * step->faulted_bytes,
                                      .scanned_bytes = count * step->scanned_bytes,
                                      .freed_bytes = count * step->freed_bytes};
        unsigned period = spells[_i].verdict_at;

        /* After a verdict, the next takes as long again. */
        ck_assert_int_eq(pressure_spell_is_hopeless(&spell, &now),
                         period != NEVER && count % period == 0);
    }
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, only_work_in_vain_is_hopeless, 0, ARRAY_SIZE(spells));
}
