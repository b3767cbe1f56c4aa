/* The table of a guest's life, in a scripted world: no process, descriptor or clock is involved. */
#include "host/keeper/life.h"
#include "tests/unit/unit.h"

#include <stdio.h>

#define SEQUENCES      50000
#define EVENTS_EACH    60
#define STATES_MAX     96
#define SETTLING_STEPS 200

enum scripted_event {
    EVENT_DONE = REQUEST_KINDS, /* Those before it are requests. */
    EVENT_FAILED,
    EVENT_ALARM,
    EVENT_STOP,
    EVENT_MONITOR_LOST,
    EVENT_KINDS,
};

/* What the steps have done to the guest, as opposed to what the table believes. */
struct scripted_guest {
    bool has_monitor, is_paused, is_saved, is_set_up, has_job, is_shut_down;
    bool is_marked;      /* A later keeper would wake it from what a sleep saved. */
    bool is_handed_over; /* Another host may be running it. */
};

struct tracked_request {
    struct life_request request;
    unsigned answers;
    struct error err;
};

static struct life life;
static struct scripted_guest guest;
static struct tracked_request requests[EVENTS_EACH];
static size_t request_count;
static enum life_step pending;
static uint64_t alarm_ms;
static bool keeps_writes, was_lost;
static enum keeper_task task;
static unsigned seed;
static unsigned at_once_percent; /* How often a step ends before begin() returns. */
static bool tried[STATES_MAX][EVENT_KINDS];

static unsigned draw(unsigned count)
{
    return (unsigned)rand_r(&seed) / 16 % count;
}

static void check_can_begin(enum life_step step)
{
    bool runs = guest.has_monitor && !guest.is_paused;

    if (guest.is_handed_over && (step == STEP_RESUME || step == STEP_RESTORE))
        ck_assert_msg(life.current && life.current->kind == REQUEST_RESUME,
                      "%s runs a guest that may have moved", life_state_name(life.state));
    if (step == STEP_SAVE_MEMORY || step == STEP_SAVE_DISKS || step == STEP_HAND_OVER)
        ck_assert(guest.has_monitor && guest.is_paused && guest.has_job);
    if ((step == STEP_SYNC || step == STEP_SHUT_DOWN || step == STEP_REFRESH) && !runs)
        ck_abort_msg("%s needs a guest that runs", life_state_name(life.state));
    if (step == STEP_RESTORE)
        ck_assert(!guest.has_monitor && guest.is_saved && !guest.is_marked);
    if (step == STEP_SEND)
        ck_assert(runs && guest.has_job && life.tracks_writes);
    if (step == STEP_LAUNCH || step == STEP_PROBE || step == STEP_LOAD || step == STEP_PRESERVE)
        ck_assert(!guest.has_monitor);
    if (step == STEP_STAGE || step == STEP_OFFER || step == STEP_PRESERVE)
        ck_assert(!guest.has_job);
}

/* A pause that has begun takes hold sooner or later, whatever becomes of its step. */
static void note_begun(enum life_step step)
{
    guest.has_monitor |= step == STEP_LAUNCH || step == STEP_TRY_TEMPLATE || step == STEP_RESTORE;
    guest.has_monitor |= step == STEP_PROBE || step == STEP_LOAD;
    guest.is_paused |= step == STEP_PAUSE || step == STEP_PAUSE_ALONE || step == STEP_SEND ||
                       step == STEP_PROBE || step == STEP_LOAD;
    guest.has_job |= step == STEP_STAGE || step == STEP_OFFER;
    guest.is_marked |= step == STEP_PRESERVE;
    guest.is_handed_over |= step == STEP_HAND_OVER;
    if (step == STEP_RESTORE)
        life.tracks_writes = life.current && life.current->kind == REQUEST_MIGRATE;
}

static void note_ended(enum life_step step, bool succeeded)
{
    guest.has_job &= step != STEP_PUBLISH && step != STEP_DISCARD && step != STEP_HAND_OVER;
    if (!succeeded)
        return;
    guest.is_paused &=
        step != STEP_RESUME && step != STEP_TAKE_OVER && step != STEP_REAP && step != STEP_RETIRE;
    guest.has_monitor &= step != STEP_REAP && step != STEP_RETIRE;
    guest.is_set_up |= step == STEP_INTRODUCE || step == STEP_REVIVE;
    guest.is_saved |= (step == STEP_MIRROR && guest.is_paused) || step == STEP_REVIVE;
    guest.is_marked = (guest.is_marked || step == STEP_REVIVE) && step != STEP_ROUSE;
    guest.is_handed_over &= step != STEP_RESUME;
    guest.is_shut_down |= step == STEP_SHUT_DOWN;
    guest.is_saved |= step == STEP_PUBLISH && life.current && life.current->kind == REQUEST_SLEEP;
    guest.is_saved &= step != STEP_REFRESH;
}

static enum step_result begin(struct life *self, enum life_step step, struct error *err)
{
    (void)self;
    if (pending != STEP_NONE)
        ck_abort_msg("%s began beside another step", life_state_name(life.state));
    check_can_begin(step);
    note_begun(step);
    if (draw(100) >= at_once_percent) {
        pending = step;
        return STEP_PENDING;
    }

    bool succeeds = draw(8) > 0;
    note_ended(step, succeeds);
    return succeeds ? STEP_DONE : error_host(err, "it failed at once");
}

static void cancel(struct life *self)
{
    (void)self;
    pending = STEP_NONE;
}

static void set_alarm(struct life *self, uint64_t after_ms)
{
    (void)self;
    alarm_ms = after_ms;
}

/* At a rest, what the table reports is what the monitor is doing. */
static void check_state(struct life *self)
{
    enum life_phase phase = life_phase(self);
    bool is_right = phase == LIFE_ASLEEP
                        ? !guest.has_monitor && guest.is_saved
                        : guest.has_monitor && guest.is_paused == (phase == LIFE_PAUSED);

    if ((phase == LIFE_RUNNING || phase == LIFE_PAUSED || phase == LIFE_ASLEEP) &&
        (!is_right || guest.has_job))
        ck_abort_msg("the guest is not %s", life_state_name(self->state));
}

static bool must_write_out(const struct life *self)
{
    (void)self;
    return keeps_writes && guest.is_set_up;
}

static void take_answer(struct life_request *request, const struct error *err)
{
    struct tracked_request *tracked = CONTAINER_OF(request, struct tracked_request, request);

    tracked->answers++;
    tracked->err = err ? *err : (struct error){0};
    if (!err && request->kind == REQUEST_ATTACH && (!guest.has_monitor || life_was_paused(&life)))
        ck_abort_msg("a command was attached in %s", life_state_name(life.state));
}

static void start(bool with_disk, unsigned percent)
{
    static const struct life_world world = {begin, cancel, set_alarm, check_state, must_write_out};

    guest = (struct scripted_guest){0};
    request_count = 0;
    pending = STEP_NONE;
    keeps_writes = with_disk;
    was_lost = false;
    at_once_percent = percent;
    life_begin(&life, &world, "box", task);
}

static struct tracked_request *submit(enum life_request_kind kind)
{
    struct tracked_request *tracked = &requests[request_count++];

    *tracked = (struct tracked_request){{kind, take_answer, "/snap"}};
    life_submit(&life, &tracked->request);
    return tracked;
}

static void end_step(bool succeeded)
{
    struct error err = {ERROR_HOST, "it failed"};

    note_ended(pending, succeeded);
    pending = STEP_NONE;
    life_step_ended(&life, succeeded ? NULL : &err);
}

static void settle(void)
{
    for (int i = 0; i < SETTLING_STEPS && pending != STEP_NONE; i++)
        end_step(true);
    if (pending != STEP_NONE)
        ck_abort_msg("it does not come to rest");
}

static void advance_to(const char *state)
{
    while (strcmp(life_state_name(life.state), state) != 0) {
        ck_assert_msg(pending != STEP_NONE, "it never came to %s", state);
        end_step(true);
    }
}

/* An event that cannot happen now is left out. */
static void raise_event(unsigned event)
{
    bool can_happen = event < REQUEST_KINDS || event == EVENT_STOP ||
                      (event == EVENT_MONITOR_LOST ? guest.has_monitor : pending != STEP_NONE);

    tried[life.state][event] = true;
    if (!can_happen || (event == EVENT_ALARM && !alarm_ms))
        return;
    if (event < REQUEST_KINDS) {
        submit((enum life_request_kind)event);
    } else if (event == EVENT_ALARM) {
        note_ended(pending, false);
        life_alarm(&life);
    } else if (event == EVENT_STOP) {
        life_stop(&life, THIMBLE_END_STOPPED, "stopped");
    } else if (event == EVENT_MONITOR_LOST) {
        was_lost |= !life.end.reason && guest.is_set_up;
        life_lose_monitor(&life, &(struct thimble_end){THIMBLE_END_CRASH, "crashed"});
    } else {
        end_step(event == EVENT_DONE);
    }
}

static void check_ending(void)
{
    at_once_percent = 0;
    life_stop(&life, THIMBLE_END_STOPPED, "stopped");
    settle();

    bool is_silent_loss = must_write_out(&life) && !guest.is_shut_down && !was_lost &&
                          !guest.is_handed_over && !life.unwritten.message[0];
    if (life_phase(&life) != LIFE_ENDED || is_silent_loss)
        ck_abort_msg("it ended in %s; silent loss: %d", life_state_name(life.state),
                     is_silent_loss);
    for (size_t i = 0; i < request_count; i++) {
        if (requests[i].answers != 1)
            ck_abort_msg("a request had %u answers", requests[i].answers);
    }
}

/* Few sequences would get so far by chance. */
static void go_into_a_migration(void)
{
    settle();
    submit(REQUEST_MIGRATE);
    for (unsigned left = draw(9); left > 0 && pending != STEP_NONE; left--)
        end_step(pending != STEP_RESTORE || draw(2));
}

START_TEST(every_state_takes_every_event)
{
    for (unsigned sequence = 0; sequence < SEQUENCES; sequence++) {
        seed = sequence;
        task = sequence % 7 < 5 ? KEEPER_TASK_START : (enum keeper_task)(sequence % 7 - 4);
        start(sequence % 2, sequence % 3 * 30);
        if (sequence % 5 < 2)
            go_into_a_migration();
        for (int i = 1; i < EVENTS_EACH; i++) {
            unsigned event = draw(3) > 0 ? EVENT_DONE : draw(EVENT_KINDS);

            /* Ends are made rare, so that sequences reach the far states. */
            raise_event(event > EVENT_DONE && draw(3) > 0 ? draw(REQUEST_KINDS) : event);
        }
        check_ending();
    }
    ck_assert_uint_le(life_state_count(), STATES_MAX);
    for (unsigned state = 1; state < life_state_count(); state++) {
        for (unsigned event = 0; event < EVENT_KINDS; event++)
            ck_assert_msg(tried[state][event], "%s never had event %u", life_state_name(state),
                          event);
    }
}
END_TEST

static const struct {
    enum life_request_kind before, request;
    enum life_phase after;
    const char *refusal;
} outcomes[] = {
    {REQUEST_WAKE, REQUEST_ATTACH, LIFE_RUNNING},
    {REQUEST_WAKE, REQUEST_RESUME, LIFE_RUNNING},
    {REQUEST_WAKE, REQUEST_SNAPSHOT, LIFE_RUNNING},
    {REQUEST_PAUSE, REQUEST_ATTACH, LIFE_PAUSED, "guest box is paused; resume it first"},
    {REQUEST_PAUSE, REQUEST_PAUSE, LIFE_PAUSED},
    {REQUEST_PAUSE, REQUEST_RESUME, LIFE_RUNNING},
    {REQUEST_PAUSE, REQUEST_SLEEP, LIFE_ASLEEP},
    {REQUEST_PAUSE, REQUEST_WAKE, LIFE_PAUSED},
    {REQUEST_PAUSE, REQUEST_SNAPSHOT, LIFE_PAUSED},
    {REQUEST_SLEEP, REQUEST_ATTACH, LIFE_RUNNING},
    {REQUEST_SLEEP, REQUEST_PAUSE, LIFE_ASLEEP, "guest box is asleep; wake it first"},
    {REQUEST_SLEEP, REQUEST_RESUME, LIFE_RUNNING},
    {REQUEST_SLEEP, REQUEST_SLEEP, LIFE_ASLEEP},
    {REQUEST_SLEEP, REQUEST_WAKE, LIFE_RUNNING},
    {REQUEST_SLEEP, REQUEST_SNAPSHOT, LIFE_RUNNING},
    {REQUEST_WAKE, REQUEST_MIGRATE, LIFE_ENDED},
    {REQUEST_PAUSE, REQUEST_MIGRATE, LIFE_PAUSED, "guest box is paused; resume it first"},
    {REQUEST_SLEEP, REQUEST_MIGRATE, LIFE_ENDED},
    {REQUEST_MIGRATE, REQUEST_PAUSE, LIFE_ENDED, "the guest has moved to another host"},
};

START_TEST(requests_are_taken_in_turn)
{
    start(true, 0);
    const struct tracked_request *first = submit(outcomes[_i].before);
    const struct tracked_request *second = submit(outcomes[_i].request);
    settle();
    ck_assert(first->answers == 1 && second->answers == 1);
    ck_assert_str_eq(first->err.message, "");
    ck_assert_str_eq(second->err.message, outcomes[_i].refusal ? outcomes[_i].refusal : "");
    ck_assert_int_eq(life_phase(&life), outcomes[_i].after);
}
END_TEST

static const struct {
    enum life_request_kind before, request;
    const char *state, *message;
    enum life_phase after;
} failures[] = {
    {REQUEST_WAKE, REQUEST_PAUSE, "PAUSING", "it failed", LIFE_RUNNING},
    {REQUEST_WAKE, REQUEST_SNAPSHOT, "SNAP_DISKS", "snapshot /snap: it failed", LIFE_RUNNING},
    {REQUEST_PAUSE, REQUEST_SNAPSHOT, "SNAP_MEMORY", "snapshot /snap: it failed", LIFE_PAUSED},
    {REQUEST_WAKE, REQUEST_SNAPSHOT, "SNAP_PUBLISHING", "snapshot /snap: it failed", LIFE_RUNNING},
    {REQUEST_WAKE, REQUEST_SLEEP, "SLEEP_SYNCING", "", LIFE_ASLEEP},
    {REQUEST_WAKE, REQUEST_SLEEP, "SLEEP_MEMORY", "guest box stays awake: it failed", LIFE_RUNNING},
    {REQUEST_SLEEP, REQUEST_ATTACH, "RESTORING", "guest box stays asleep: it failed", LIFE_ASLEEP},
    {REQUEST_SLEEP, REQUEST_WAKE, "REFRESHING", "the guest did not wake: it failed", LIFE_ENDED},
    {REQUEST_SLEEP, REQUEST_WAKE, "ROUSING", "guest box stays asleep: it failed", LIFE_ASLEEP},
    {REQUEST_WAKE, REQUEST_MIGRATE, "TRACK_SAVING", "guest box stays here: it failed",
     LIFE_RUNNING},
    {REQUEST_WAKE, REQUEST_MIGRATE, "TRACK_RESTORING", "guest box stays asleep: it failed",
     LIFE_ASLEEP},
    {REQUEST_WAKE, REQUEST_MIGRATE, "MOVE_COPYING", "guest box stays here: it failed",
     LIFE_RUNNING},
};

START_TEST(a_failed_step_is_undone_and_explained)
{
    start(true, 0);
    submit(failures[_i].before);
    settle();
    const struct tracked_request *request = submit(failures[_i].request);
    advance_to(failures[_i].state);
    end_step(false);
    settle();
    ck_assert_str_eq(request->err.message, failures[_i].message);
    ck_assert_int_eq(life_phase(&life), failures[_i].after);
}
END_TEST

START_TEST(a_pause_that_times_out_is_answered_and_taken_back)
{
    start(false, 0);
    settle();
    const struct tracked_request *pause = submit(REQUEST_PAUSE);
    life_alarm(&life);
    ck_assert_str_eq(pause->err.message, "the guest's monitor did not pause within 120 s");
    ck_assert_int_eq(life_phase(&life), LIFE_PAUSING);
    ck_assert_int_eq(pending, STEP_RESUME);
    settle();
    ck_assert(life_phase(&life) == LIFE_RUNNING && !guest.is_paused && pause->answers == 1);
}
END_TEST

START_TEST(the_way_to_a_shutdown_has_one_time_limit)
{
    start(true, 0);
    submit(REQUEST_SLEEP);
    settle();
    life_stop(&life, THIMBLE_END_TIMEOUT, "time is up");
    alarm_ms = 7;
    advance_to("SHUTTING_DOWN");
    ck_assert_uint_eq(alarm_ms, 7);
    life_alarm(&life);
    ck_assert_str_eq(life.unwritten.message, "the guest did not answer within 30 s");
    ck_assert_int_eq(error_code(&submit(REQUEST_ATTACH)->err), THIMBLE_ERROR_TIMEOUT);
}
END_TEST

START_TEST(a_long_save_does_not_use_up_the_time_for_a_shutdown)
{
    start(true, 0);
    submit(REQUEST_SNAPSHOT);
    advance_to("SNAP_MEMORY");
    life_stop(&life, THIMBLE_END_STOPPED, "stopped");
    ck_assert_uint_eq(alarm_ms, 600000);
    advance_to("SHUTTING_DOWN");
    ck_assert_uint_eq(alarm_ms, 30000);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, every_state_takes_every_event);
    tcase_add_loop_test(tests, requests_are_taken_in_turn, 0, ARRAY_SIZE(outcomes));
    tcase_add_loop_test(tests, a_failed_step_is_undone_and_explained, 0, ARRAY_SIZE(failures));
    tcase_add_test(tests, a_pause_that_times_out_is_answered_and_taken_back);
    tcase_add_test(tests, the_way_to_a_shutdown_has_one_time_limit);
    tcase_add_test(tests, a_long_save_does_not_use_up_the_time_for_a_shutdown);
}
