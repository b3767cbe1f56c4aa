/* The disk's policy of naps, against models of a guest and a host. No time passes. */
#include "devices/block/pace.h"
#include "tests/unit/unit.h"

#define REQUESTS 20000

/* The requests that a turn completes and the time that it takes: without a nap before it, and with.
 */
struct load_model {
    struct {
        uint64_t requests, length_us;
    } turns[2];
};

static const struct load_model waits_for_each = {{{1, 40}, {1, 130}}};
static const struct load_model queues_deeply = {{{1, 40}, {8, 130}}};

static struct pace pace;
static uint64_t now_ns = NS_PER_S;

struct pace_tally {
    uint64_t naps, napped_requests;
};

static struct pace_tally serve(const struct load_model *model, uint64_t requests)
{
    struct pace_tally tally = {0};

    for (uint64_t done = 0; done < requests;) {
        uint64_t count = model->turns[pace.napping].requests;

        now_ns += model->turns[pace.napping].length_us * NS_PER_US;
        done += count;
        tally.naps += pace.napping;
        tally.napped_requests += pace.napping ? count : 0;
        if (pace_count(&pace, count))
            pace_judge(&pace, now_ns);
    }
    return tally;
}

START_TEST(a_deep_queue_is_napped_on_but_for_a_check_now_and_then)
{
    uint64_t napped = serve(&queues_deeply, REQUESTS).napped_requests;

    ck_assert_uint_gt(napped, REQUESTS * 97 / 100);
    ck_assert_uint_lt(napped, REQUESTS * 99 / 100);
}

START_TEST(a_guest_that_waits_for_each_request_gets_single_naps_ever_more_seldom)
{
    ck_assert_uint_le(serve(&waits_for_each, REQUESTS).naps, 12);
}

START_TEST(naps_stop_at_the_first_that_gathers_one_request)
{
    serve(&queues_deeply, 10 * PACE_WINDOW_REQUESTS + 24);
    ck_assert(pace.napping);
    ck_assert_uint_eq(serve(&waits_for_each, PACE_WINDOW_REQUESTS).naps, 1);
}

START_TEST(a_nap_that_gathers_nothing_ends_its_trial)
{
    serve(&queues_deeply, 2 * PACE_WINDOW_REQUESTS);
    ck_assert(pace.napping);
    ck_assert(pace_count(&pace, 0));
    pace_judge(&pace, now_ns);
    ck_assert(!pace.napping);
}

START_TEST(a_small_gain_is_not_worth_the_naps)
{
    static const struct load_model gains_a_tenth = {{{1, 40}, {4, 145}}};

    ck_assert_uint_lt(serve(&gains_a_tenth, REQUESTS).napped_requests, REQUESTS / 40);
}

START_TEST(batches_and_slow_requests_get_no_trial)
{
    static const struct load_model models[] = {{{{4, 40}, {32, 130}}}, {{{1, 300}, {4, 400}}}};

    ck_assert_uint_eq(serve(&models[_i], REQUESTS).naps, 0);
}

START_TEST(a_queue_that_deepens_is_noticed)
{
    serve(&waits_for_each, REQUESTS);
    ck_assert_uint_gt(serve(&queues_deeply, REQUESTS).napped_requests, REQUESTS * 85 / 100);
}

START_TEST(after_a_pause_a_trial_comes_at_once)
{
    serve(&waits_for_each, 30 * PACE_WINDOW_REQUESTS);
    now_ns += NS_PER_S;
    ck_assert_uint_gt(serve(&queues_deeply, 3 * PACE_WINDOW_REQUESTS).naps, 0);
}

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, a_deep_queue_is_napped_on_but_for_a_check_now_and_then);
    tcase_add_test(tests, a_guest_that_waits_for_each_request_gets_single_naps_ever_more_seldom);
    tcase_add_test(tests, naps_stop_at_the_first_that_gathers_one_request);
    tcase_add_test(tests, a_nap_that_gathers_nothing_ends_its_trial);
    tcase_add_test(tests, a_small_gain_is_not_worth_the_naps);
    tcase_add_loop_test(tests, batches_and_slow_requests_get_no_trial, 0, 2);
    tcase_add_test(tests, a_queue_that_deepens_is_noticed);
    tcase_add_test(tests, after_a_pause_a_trial_comes_at_once);
}
