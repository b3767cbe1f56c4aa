#include "tests/unit/unit.h"
#include "tools/bench/statistics.h"

#include <math.h>

#define COUNT_MAX 10000

static double values[COUNT_MAX];

/* 1 to `count`, so that a value is its own rank. */
static struct samples ranks(size_t count)
{
    struct samples samples = {values, count};

    for (size_t i = 0; i < count; i++)
        values[i] = (double)(count - i);
    samples_sort(samples);
    return samples;
}

START_TEST(medians_and_percentiles)
{
    ck_assert_double_eq(samples_median(ranks(1)), 1);
    ck_assert_double_eq(samples_median(ranks(5)), 3);
    ck_assert_double_eq(samples_median(ranks(6)), 3.5);
    ck_assert_double_eq(samples_percentile(ranks(1), 99), 1);
    ck_assert_double_eq(samples_percentile(ranks(20), 95), 19);
    ck_assert_double_eq(samples_percentile(ranks(30), 95), 29);
    ck_assert_double_eq(samples_percentile(ranks(30), 99), 30);
    ck_assert_double_eq(samples_percentile(ranks(200), 99), 198);
}
END_TEST

/* The ranks are those of the sign test's tables. */
START_TEST(the_interval_of_a_median_has_the_known_ranks)
{
    static const size_t known[][3] = {{6, 1, 6},        {8, 1, 8},          {9, 2, 8},
                                      {20, 6, 15},      {30, 10, 21},       {100, 40, 61},
                                      {1000, 469, 532}, {10000, 4902, 5099}};
    struct interval interval;

    ck_assert(!samples_median_interval(ranks(5), &interval));
    for (size_t i = 0; i < ARRAY_SIZE(known); i++) {
        ck_assert(samples_median_interval(ranks(known[i][0]), &interval));
        ck_assert_double_eq(interval.low, (double)known[i][1]);
        ck_assert_double_eq(interval.high, (double)known[i][2]);
    }
}
END_TEST

/* A floor and a long tail, as boot times have. The true median is `median`. */
static struct samples draw(double *room, size_t count, double median, unsigned short seed[3])
{
    struct samples samples = {room, count};

    for (size_t i = 0; i < count; i++)
        room[i] = median * (1 - log(1 - erand48(seed))) / (1 + M_LN2);
    samples_sort(samples);
    return samples;
}

START_TEST(the_interval_of_a_ratio_mostly_holds_the_truth_and_is_no_wider)
{
    unsigned short seed[3] = {7, 7, 7};
    unsigned held = 0, trials = 200;
    double width = 0;

    for (unsigned trial = 0; trial < trials; trial++) {
        struct samples above = draw(values, 30, 40, seed), below = draw(values + 30, 21, 80, seed);
        struct interval interval;

        ck_assert(samples_ratio_interval(above, below, &interval));
        held += interval.low <= 0.5 && 0.5 <= interval.high;
        width += (interval.high - interval.low) / trials;
    }
    ck_assert_uint_ge(held, 184);
    /* In the limit it is 2 * 1.96 * 0.5 * sqrt(1 / 30 + 1 / 21) / (1 + ln 2). */
    ck_assert_double_eq_tol(width, 0.33, 0.06);
}
END_TEST

START_TEST(a_ratio_of_constants_is_exact_and_needs_six_of_each)
{
    double ones[] = {1, 1, 1, 1, 1, 1}, fours[] = {4, 4, 4, 4, 4, 4, 4};
    struct interval interval;

    ck_assert(!samples_ratio_interval((struct samples){ones, 5}, ranks(9), &interval));
    ck_assert(!samples_ratio_interval(ranks(9), (struct samples){ones, 5}, &interval));
    ck_assert(
        samples_ratio_interval((struct samples){ones, 6}, (struct samples){fours, 7}, &interval));
    ck_assert_double_eq(interval.low, 0.25);
    ck_assert_double_eq(interval.high, 0.25);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, medians_and_percentiles);
    tcase_add_test(tests, the_interval_of_a_median_has_the_known_ranks);
    tcase_add_test(tests, the_interval_of_a_ratio_mostly_holds_the_truth_and_is_no_wider);
    tcase_add_test(tests, a_ratio_of_constants_is_exact_and_needs_six_of_each);
}
