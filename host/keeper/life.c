#include "host/keeper/life.h"

#include "host/common/endings.h"

#include <assert.h>
#include <stdio.h>

#define BOOT_MS 120000
/* A guest that its template does not bring up in this time is booted. */
#define TEMPLATE_MS     20000
#define TEMPLATE_MIN_MS 2000
#define PAUSE_MS        120000
/* Enough for the largest memory on a slow disk. */
#define SAVE_MS 3600000
/* All the steps that lead to a guest's shutdown share this one limit. */
#define WRITE_OUT_MS 30000
/* A monitor cannot break off a save, so a stop first gives it this long to finish one. */
#define LAST_SAVE_MS 600000
/* A little more than the monitor gives its own last sync. */
#define HALT_MS 35000
/* A process that SIGKILL has not ended by now is stuck in the host's kernel. */
#define REAP_MS 30000

enum life_state {
    WAIT, /* Not a state: the event waits until the guest is next at rest. */
    CLAIMING,
    IMPORTING,
    MAKING_DISKS,
    AWAITING_DISKS,
    FINDING,
    TRYING,
    ADOPTING,
    FALLING_BACK,
    LAUNCHING,
    INTRODUCING,
    TAKE_CLAIMING,
    TAKE_WAITING,
    TAKE_PLANNING,
    TAKE_TIMING,
    TAKE_PROBING,
    TAKE_CLEARING,
    TAKE_COPYING,
    TAKE_LOADING,
    TAKE_READY,
    TAKE_RESUMING,
    TAKE_GREETING,
    TAKE_CONFIRMING,
    RECLAIMING,
    REVIVING,
    RUNNING,
    PAUSING,
    PAUSED,
    RESUMING,
    SNAP_STAGING,
    SNAP_PAUSING,
    SNAP_MEMORY,
    SNAP_DISKS,
    SNAP_RESUMING,
    SNAP_PUBLISHING,
    SLEEP_STAGING,
    SLEEP_SYNCING,
    SLEEP_PAUSING,
    SLEEP_MEMORY,
    SLEEP_PUBLISHING,
    UNDOING,
    DISCARDING,
    RELEASING,
    GUARDING,
    PRESERVING,
    ASLEEP,
    ROUSING,
    RESTORING,
    REFRESHING,
    MOVE_OFFERING,
    TRACK_DRAFTING,
    TRACK_PAUSING,
    TRACK_SAVING,
    TRACK_RETIRING,
    TRACK_RESTORING,
    TRACK_FAILING,
    TRACK_DROPPING,
    TRACK_REFRESHING,
    MOVE_COPYING,
    MOVE_HANDING,
    MOVE_DROPPING,
    MOVE_UNDOING,
    UNDECIDED,
    SHUTTING_DOWN,
    HALTING,
    LINGERING,
    REAPING,
    ENDED,
    STATE_COUNT,
    /* Not states either: */
    BACK,   /* To where the guest last rested; the request is over. */
    FATAL,  /* The failure ends the guest. */
    TRACK,  /* To MOVE_COPYING, by way of a new monitor if this one logs no dirty pages. */
    MOVED,  /* The guest runs elsewhere, and ends here. */
    SERVE,  /* The request is granted in this state. */
    REFUSE, /* It cannot be. */
};

struct row {
    const char *name;
    enum life_phase phase;
    enum life_step step;  /* A state without one is a rest. */
    uint32_t patience_ms; /* After which the step has failed; 0 for ever. */
    enum life_state done, failed;
    /* For a guest that has disks to write out. Any other goes straight to HALTING. */
    enum life_state stop;
    enum life_state requests[REQUEST_KINDS];
};

/*
 * A request that leads to a state is looked up again at the next rest: so ATTACH wakes a sleeping
 * guest, and is then served. A request that fails is answered there too, once all is undone.
 * Describing the guest needs no column, and works in every state.
 */
/* clang-format off */
#define ROW(state, phase, step, ...) [state] = {#state, LIFE_##phase, STEP_##step, __VA_ARGS__}
static const struct row rows[STATE_COUNT] = {
    /*  state             phase     step           patience      done              failed         stop            attach     pause    resume     sleep          wake       snapshot      migrate */
    ROW(CLAIMING,         STARTING, CLAIM,         0,            IMPORTING,        FATAL,         HALTING),
    ROW(IMPORTING,        STARTING, IMPORT,        0,            MAKING_DISKS,     FATAL,         HALTING),
    ROW(MAKING_DISKS,     STARTING, MAKE_DISKS,    0,            AWAITING_DISKS,   FATAL,         HALTING),
    ROW(AWAITING_DISKS,   STARTING, AWAIT_DISKS,   0,            FINDING,          FATAL,         HALTING),
    ROW(FINDING,          STARTING, FIND_TEMPLATE, 0,            TRYING,           LAUNCHING,     HALTING),
    ROW(TRYING,           STARTING, TRY_TEMPLATE,  TEMPLATE_MS,  ADOPTING,         FALLING_BACK,  HALTING),
    ROW(ADOPTING,         STARTING, INTRODUCE,     TEMPLATE_MS,  RUNNING,          FALLING_BACK,  HALTING),
    ROW(FALLING_BACK,     STARTING, REAP,          REAP_MS,      LAUNCHING,        FATAL,         HALTING),
    ROW(LAUNCHING,        STARTING, LAUNCH,        BOOT_MS,      INTRODUCING,      FATAL,         HALTING),
    ROW(INTRODUCING,      STARTING, INTRODUCE,     BOOT_MS,      RUNNING,          FATAL,         HALTING),

    ROW(TAKE_CLAIMING,    STARTING, CLAIM,         0,            TAKE_WAITING,     FATAL,         HALTING),
    ROW(TAKE_WAITING,     STARTING, AWAIT_OFFER,   0,            TAKE_PLANNING,    FATAL,         HALTING),
    ROW(TAKE_PLANNING,    STARTING, PLAN_ARRIVAL,  0,            TAKE_TIMING,      FATAL,         HALTING),
    ROW(TAKE_TIMING,      STARTING, AWAIT_DISKS,   0,            TAKE_PROBING,     FATAL,         HALTING),
    ROW(TAKE_PROBING,     STARTING, PROBE,         BOOT_MS,      TAKE_CLEARING,    FATAL,         HALTING),
    ROW(TAKE_CLEARING,    STARTING, REAP,          REAP_MS,      TAKE_COPYING,     FATAL,         HALTING),
    ROW(TAKE_COPYING,     STARTING, TAKE_IN,       0,            TAKE_LOADING,     FATAL,         HALTING),
    ROW(TAKE_LOADING,     STARTING, LOAD,          BOOT_MS,      TAKE_READY,       FATAL,         HALTING),
    ROW(TAKE_READY,       STARTING, AWAIT_GO,      0,            TAKE_RESUMING,    FATAL,         HALTING),
    ROW(TAKE_RESUMING,    STARTING, TAKE_OVER,     PAUSE_MS,     TAKE_GREETING,    FATAL,         HALTING),
    ROW(TAKE_GREETING,    STARTING, INTRODUCE,     BOOT_MS,      TAKE_CONFIRMING,  FATAL,         HALTING),
    ROW(TAKE_CONFIRMING,  STARTING, CONFIRM,       0,            RUNNING,          FATAL,         WAIT),

    ROW(RECLAIMING,       STARTING, CLAIM,         0,            REVIVING,         FATAL,         HALTING),
    ROW(REVIVING,         STARTING, REVIVE,        0,            ASLEEP,           FATAL,         HALTING),

    ROW(RUNNING,          RUNNING,  NONE,          0,            WAIT,             WAIT,          SHUTTING_DOWN, {SERVE,     PAUSING, SERVE,     SLEEP_STAGING, SERVE,     SNAP_STAGING, MOVE_OFFERING}),
    ROW(PAUSING,          PAUSING,  PAUSE,         PAUSE_MS,     PAUSED,           UNDOING,       RESUMING),
    ROW(PAUSED,           PAUSED,   NONE,          0,            WAIT,             WAIT,          RESUMING,      {REFUSE,    SERVE,   RESUMING,  SLEEP_STAGING, SERVE,     SNAP_STAGING, REFUSE}),
    ROW(RESUMING,         PAUSING,  RESUME,        0,            RUNNING,          BACK,          WAIT),

    ROW(SNAP_STAGING,     SAVING,   STAGE,         0,            SNAP_PAUSING,     DISCARDING,    RESUMING,      {SERVE}),
    ROW(SNAP_PAUSING,     SAVING,   PAUSE,         PAUSE_MS,     SNAP_MEMORY,      UNDOING,       RESUMING,      {SERVE}),
    ROW(SNAP_MEMORY,      SAVING,   SAVE_MEMORY,   SAVE_MS,      SNAP_DISKS,       UNDOING,       RESUMING,      {SERVE}),
    ROW(SNAP_DISKS,       SAVING,   SAVE_DISKS,    0,            SNAP_RESUMING,    UNDOING,       RESUMING,      {SERVE}),
    ROW(SNAP_RESUMING,    SAVING,   RESUME,        0,            SNAP_PUBLISHING,  FATAL,         RESUMING,      {SERVE}),
    ROW(SNAP_PUBLISHING,  SAVING,   PUBLISH,       0,            BACK,             BACK,          RESUMING,      {SERVE}),

    ROW(SLEEP_STAGING,    SAVING,   STAGE,         0,            SLEEP_SYNCING,    DISCARDING,    RESUMING),
    ROW(SLEEP_SYNCING,    SAVING,   SYNC,          WRITE_OUT_MS, SLEEP_PAUSING,    SLEEP_PAUSING, RESUMING),
    ROW(SLEEP_PAUSING,    SAVING,   PAUSE,         PAUSE_MS,     SLEEP_MEMORY,     UNDOING,       RESUMING),
    ROW(SLEEP_MEMORY,     SAVING,   SAVE_MEMORY,   SAVE_MS,      SLEEP_PUBLISHING, UNDOING,       RESUMING),
    ROW(SLEEP_PUBLISHING, SAVING,   PUBLISH,       0,            RELEASING,        UNDOING,       RESUMING),

    ROW(UNDOING,          PAUSING,  RESUME,        0,            DISCARDING,       FATAL,         RESUMING,      {SERVE}),
    ROW(DISCARDING,       SAVING,   DISCARD,       0,            BACK,             BACK,          RESUMING,      {SERVE}),

    ROW(RELEASING,        SAVING,   REAP,          REAP_MS,      GUARDING,         FATAL,         WAIT),
    ROW(GUARDING,         SAVING,   GUARD_DISKS,   0,            PRESERVING,       FATAL,         WAIT),
    ROW(PRESERVING,       SAVING,   PRESERVE,      0,            ASLEEP,           ASLEEP,        WAIT),
    ROW(ASLEEP,           ASLEEP,   NONE,          0,            WAIT,             WAIT,          ROUSING,       {ROUSING,   REFUSE,  ROUSING,   SERVE,         ROUSING,   ROUSING,      ROUSING}),
    ROW(ROUSING,          WAKING,   ROUSE,         0,            RESTORING,        PRESERVING,    WAIT),
    ROW(RESTORING,        WAKING,   RESTORE,       BOOT_MS,      REFRESHING,       RELEASING,     WAIT),
    /* The guest has run, and may have changed its disks: there is no way back to sleep. */
    ROW(REFRESHING,       WAKING,   REFRESH,       BOOT_MS,      RUNNING,          FATAL,         WAIT),

    /* The job pauses and slows the guest itself, so it ends before that is undone, even for a stop. */
    ROW(MOVE_OFFERING,    SAVING,   OFFER,         0,            TRACK,            MOVE_DROPPING, MOVE_DROPPING, {SERVE}),
    ROW(TRACK_DRAFTING,   SAVING,   MIRROR,        0,            TRACK_PAUSING,    MOVE_DROPPING, MOVE_DROPPING, {SERVE}),
    ROW(TRACK_PAUSING,    SAVING,   PAUSE_ALONE,   PAUSE_MS,     TRACK_SAVING,     MOVE_DROPPING, MOVE_DROPPING),
    ROW(TRACK_SAVING,     SAVING,   MIRROR,        0,            TRACK_RETIRING,   MOVE_DROPPING, MOVE_DROPPING),
    ROW(TRACK_RETIRING,   SAVING,   RETIRE,        REAP_MS,      TRACK_RESTORING,  FATAL,         WAIT),
    ROW(TRACK_RESTORING,  WAKING,   RESTORE,       BOOT_MS,      TRACK_REFRESHING, TRACK_FAILING, WAIT),
    /* All of the guest is on disk, so it can sleep. */
    ROW(TRACK_FAILING,    SAVING,   REAP,          REAP_MS,      TRACK_DROPPING,   FATAL,         WAIT),
    ROW(TRACK_DROPPING,   SAVING,   DISCARD,       0,            GUARDING,         GUARDING,      WAIT),
    ROW(TRACK_REFRESHING, WAKING,   REFRESH,       BOOT_MS,      TRACK,            MOVE_DROPPING, WAIT),
    ROW(MOVE_COPYING,     SAVING,   SEND,          0,            MOVE_HANDING,     MOVE_DROPPING, MOVE_DROPPING, {SERVE}),
    ROW(MOVE_HANDING,     SAVING,   HAND_OVER,     0,            MOVED,            UNDECIDED,     HALTING),
    ROW(MOVE_DROPPING,    SAVING,   DISCARD,       0,            MOVE_UNDOING,     MOVE_UNDOING,  WAIT,          {SERVE}),
    ROW(MOVE_UNDOING,     PAUSING,  RESUME,        0,            BACK,             FATAL,         RESUMING,      {SERVE}),
    ROW(UNDECIDED,        PAUSED,   NONE,          0,            WAIT,             WAIT,          HALTING,       {REFUSE,    SERVE,   RESUMING,  REFUSE,        REFUSE,    REFUSE,       REFUSE}),

    ROW(SHUTTING_DOWN,    STOPPING, SHUT_DOWN,     0,            HALTING,          HALTING,       WAIT),
    ROW(HALTING,          STOPPING, HALT,          HALT_MS,      LINGERING,        LINGERING,     WAIT),
    ROW(LINGERING,        STOPPING, LINGER,        0,            REAPING,          REAPING,       WAIT),
    ROW(REAPING,          STOPPING, REAP,          REAP_MS,      ENDED,            ENDED,         WAIT),
    ROW(ENDED,            ENDED,    NONE,          0,            WAIT,             WAIT,          WAIT),
};

static const char *const overdue[STEP_COUNT] = {
    [STEP_LAUNCH] = "the monitor did not start",
    [STEP_TRY_TEMPLATE] = "the monitor did not start",
    [STEP_RESTORE] = "the monitor did not start",
    [STEP_PROBE] = "the monitor did not start",
    [STEP_LOAD] = "the monitor did not start",
    [STEP_PAUSE_ALONE] = "the guest's monitor did not pause",
    [STEP_RETIRE] = "the guest's monitor did not end",
    [STEP_INTRODUCE] = "the guest did not boot",
    [STEP_PAUSE] = "the guest's monitor did not pause",
    [STEP_SAVE_MEMORY] = "the guest's monitor did not save it",
    [STEP_HALT] = "the guest's monitor did not sync its disks",
    [STEP_REAP] = "the guest's monitor did not end",
};
/* clang-format on */

/* A template that hangs must leave time for a boot: each of its two steps gets a quarter. */
static uint32_t patience_ms(const struct life *life)
{
    const struct row *row = &rows[life->state];

    if (row->failed != FALLING_BACK || life->lifetime_ms == 0)
        return row->patience_ms;
    return (uint32_t)min_u64(row->patience_ms, max_u64(life->lifetime_ms / 4, TEMPLATE_MIN_MS));
}

static bool is_set(const struct error *err)
{
    return err->message[0] != '\0';
}

static bool is_ending(const struct life *life)
{
    return life->end.reason != 0;
}

bool life_was_paused(const struct life *life)
{
    return rows[life->last_rest].phase == LIFE_PAUSED;
}

bool life_was_running(const struct life *life)
{
    return life->last_rest == RUNNING;
}

bool life_is_over(const struct life *life)
{
    return life->state >= HALTING;
}

static bool must_write_out(const struct life *life)
{
    return !life->may_have_moved && life->world->must_write_out(life);
}

/* Saving and its undoing leave a paused guest paused. */
static bool is_needless(const struct life *life, enum life_state state)
{
    return life_was_paused(life) &&
           (state == SNAP_RESUMING || state == UNDOING || state == SLEEP_SYNCING);
}

static void answer_current(struct life *life, const struct error *err)
{
    struct life_request *request = life->current;

    life->current = NULL;
    if (request)
        request->answer(request, err);
}

static struct life_request *take_waiting(struct life *life)
{
    struct life_request *request = life->waiting;

    if (request)
        life->waiting = request->next;
    return request;
}

static void explain_end(const struct life *life, struct error *err)
{
    bool timed_out = life->end.reason == THIMBLE_END_TIMEOUT;

    error_coded(err, timed_out ? THIMBLE_ERROR_TIMEOUT : THIMBLE_ERROR_ENDED, "%s",
                life->end.message);
}

static uint32_t write_out_ms(const struct life *life)
{
    return life->awaits_save ? LAST_SAVE_MS : WRITE_OUT_MS;
}

/* Settles how the guest ends, and fails every request. `cause` may be NULL. */
static void begin_ending(struct life *life, int reason, const char *message,
                         const struct error *cause)
{
    life->end.reason = reason;
    snprintf(life->end.message, sizeof(life->end.message), "%s", message);
    if (cause)
        life->failure = *cause;
    else
        explain_end(life, &life->failure);
    do
        answer_current(life, &life->failure);
    while ((life->current = take_waiting(life)));
    life->awaits_save = rows[life->state].step == STEP_SAVE_MEMORY;
    life->world->set_alarm(life, write_out_ms(life));
}

/* Returns the state that follows a failure of the present one's step. */
static enum life_state take_failure(struct life *life, const struct error *err)
{
    const struct row *row = &rows[life->state];

    if (is_ending(life)) {
        if (life->state <= HALTING && !is_set(&life->unwritten) && must_write_out(life))
            life->unwritten = *err;
        return life->state < HALTING ? HALTING : row->failed;
    }
    if (row->failed == FATAL) {
        struct error cause = *err;

        if (life->state == REFRESHING)
            error_prefix(&cause, "the guest did not wake");
        begin_ending(life, THIMBLE_END_ERROR, cause.message, &cause);
        if (must_write_out(life))
            life->unwritten = cause;
        return HALTING;
    }
    if (row->failed != row->done || row->done == BACK)
        life->failure = is_set(&life->failure) ? life->failure : *err;
    /* Only this says that the receiver will surely not run it. */
    if (life->state == MOVE_HANDING && error_code(err) == THIMBLE_ERROR_INVALID)
        return MOVE_DROPPING;
    return row->failed;
}

int life_explain_undecided(const struct life *life, const char *cause, struct error *err)
{
    const char *name = life->name;

    error_coded(err, THIMBLE_ERROR_UNDECIDED,
                "guest %s is paused here, because it may be running on the host that it was "
                "migrating to%s%.400s%s; run `thimble ls` there, and wait while that says busy; "
                "then run `thimble stop %s` here if it is running there, or `thimble resume %s` "
                "if it is not listed",
                name, cause ? " (" : "", cause ? cause : "", cause ? ")" : "", name, name);
    return -1;
}

/* What the present state makes of a request. It is answered here unless that is a state or WAIT. */
static enum life_state judge(const struct life *life, struct life_request *request)
{
    enum life_state verdict = rows[life->state].requests[request->kind];
    struct error err;

    /* What a save may serve is what the rest that it began at would. */
    if (verdict == SERVE && rows[life->state].step != STEP_NONE)
        verdict = rows[life->last_rest].requests[request->kind];
    if (verdict == SERVE)
        request->answer(request, NULL);
    if (verdict == REFUSE) {
        error_busy(&err,
                   life->last_rest == ASLEEP ? "guest %s is asleep; wake it first"
                                             : "guest %s is paused; resume it first",
                   life->name);
        if (life->state == UNDECIDED)
            life_explain_undecided(life, NULL, &err);
        request->answer(request, &err);
    }
    return verdict;
}

static void fail_current(struct life *life)
{
    enum life_request_kind kind = life->current ? life->current->kind : REQUEST_KINDS;
    struct error cause = life->failure;

    if (life->state == UNDECIDED && kind == REQUEST_MIGRATE)
        life_explain_undecided(life, cause.message, &life->failure);
    else if (life->last_rest == ASLEEP)
        error_prefix(&life->failure, "guest %s stays asleep", life->name);
    else if (kind == REQUEST_MIGRATE && error_code(&cause) != THIMBLE_ERROR_BUSY)
        error_prefix(&life->failure, "guest %s stays here", life->name);
    else if (kind == REQUEST_SLEEP && error_code(&life->failure) != THIMBLE_ERROR_BUSY)
        error_prefix(&life->failure, "guest %s stays awake", life->name);
    else if (kind == REQUEST_SNAPSHOT && life->current->is_for_forks)
        error_prefix(&life->failure, "cannot fork guest %s", life->name);
    else if (kind == REQUEST_SNAPSHOT)
        error_prefix(&life->failure, "snapshot %s", life->current->path);
    answer_current(life, &life->failure);
}

/* At a rest: returns the state that the stop or the next request leads to, or WAIT. */
static enum life_state leave_rest(struct life *life, bool request_is_over)
{
    if (is_ending(life))
        return rows[life->state].stop;
    if (is_set(&life->failure))
        fail_current(life);
    else if (request_is_over)
        answer_current(life, NULL);
    life->failure.message[0] = '\0';

    for (struct life_request *request = life->current; request || (request = take_waiting(life));) {
        life->current = NULL;

        enum life_state verdict = judge(life, request);
        if (verdict < STATE_COUNT) {
            life->current = request;
            return verdict;
        }
        request = NULL;
    }
    return WAIT;
}

static enum life_state resolve(struct life *life, enum life_state next)
{
    if (next == TRACK && is_ending(life))
        return MOVE_DROPPING;
    if (next == TRACK)
        return life->tracks_writes ? MOVE_COPYING : TRACK_DRAFTING;
    if (next == MOVED) {
        answer_current(life, NULL);
        begin_ending(life, THIMBLE_END_STOPPED, ENDING_MOVED_MESSAGE, NULL);
        return HALTING;
    }
    return next == BACK ? life->last_rest : next;
}

/* Goes from state to state, until a step is pending or nothing is left to do. */
static void enter(struct life *life, enum life_state next)
{
    while (next != WAIT) {
        bool is_back = next == BACK;
        struct error err;

        life->state = resolve(life, next);
        assert(life->state < STATE_COUNT);
        if (life->state < HALTING)
            life->may_have_moved = life->state == MOVE_HANDING || life->state == UNDECIDED;
        const struct row *row = &rows[life->state];
        if (!is_ending(life) || life->state >= HALTING)
            life->world->set_alarm(life, patience_ms(life));
        if (row->step == STEP_NONE)
            life->last_rest = life->state;
        life->world->changed(life);

        if (row->step == STEP_NONE) {
            next = leave_rest(life, is_back);
            continue;
        }
        enum step_result result =
            is_needless(life, life->state) ? STEP_DONE : life->world->begin(life, row->step, &err);
        next = result == STEP_DONE ? row->done : WAIT;
        if (result == STEP_FAILED)
            next = take_failure(life, &err);
    }
}

void life_begin(struct life *life, const struct life_world *world, const char *name,
                enum keeper_task task)
{
    *life = (struct life){.world = world, .name = name};
    enter(life, task == KEEPER_TASK_RECEIVE  ? TAKE_CLAIMING
                : task == KEEPER_TASK_REVIVE ? RECLAIMING
                                             : CLAIMING);
}

void life_submit(struct life *life, struct life_request *request)
{
    struct life_request **link = &life->waiting;
    bool at_rest = rows[life->state].step == STEP_NONE;
    struct error err;

    if (is_ending(life)) {
        explain_end(life, &err);
        request->answer(request, &err);
        return;
    }
    if (!at_rest && judge(life, request) != WAIT)
        return;
    while (*link)
        link = &(*link)->next;
    *link = request;
    request->next = NULL;
    if (at_rest)
        enter(life, leave_rest(life, false));
}

void life_step_ended(struct life *life, const struct error *err)
{
    assert(rows[life->state].step != STEP_NONE);
    if (life->awaits_save) {
        life->awaits_save = false;
        life->world->set_alarm(life, WRITE_OUT_MS);
    }
    enter(life, err ? take_failure(life, err) : rows[life->state].done);
}

void life_alarm(struct life *life)
{
    const struct row *row = &rows[life->state];
    bool is_writing_out = is_ending(life) && life->state < HALTING;
    const char *what = overdue[row->step] ? overdue[row->step] : "the guest did not answer";
    struct error err;

    error_guest(&err, "%s within %u s%s", what,
                (is_writing_out ? write_out_ms(life) : patience_ms(life)) / 1000,
                row->step != STEP_INTRODUCE
                    ? ""
                    : "; see why with --console FILE, and check that its kernel has virtio-mmio "
                      "and vsock built in");
    life->world->cancel(life);

    enum life_state next = take_failure(life, &err);
    /* Undoing needs the monitor that has just failed to answer, so the client does not wait. */
    if (next == UNDOING || next == MOVE_DROPPING)
        fail_current(life);
    enter(life, next);
}

static bool leave_asleep(struct life *life)
{
    if (life->state != ASLEEP || !life->is_preserved)
        return false;
    life->has_left = true;
    begin_ending(life, THIMBLE_END_STOPPED, ENDING_STOPPED_MESSAGE, NULL);
    enter(life, ENDED);
    return true;
}

void life_dismiss(struct life *life)
{
    if (!leave_asleep(life))
        life_stop(life, THIMBLE_END_STOPPED, ENDING_STOPPED_MESSAGE);
}

/* A host that shuts down may end a sleeping guest's helpers before its keeper. */
void life_stop(struct life *life, enum thimble_end_reason reason, const char *message)
{
    if (is_ending(life) || (reason == THIMBLE_END_ERROR && leave_asleep(life)))
        return;
    begin_ending(life, (int)reason, message, NULL);

    enum life_state next = must_write_out(life) ? rows[life->state].stop : HALTING;
    if (next != WAIT)
        life->world->cancel(life);
    enter(life, next);
}

void life_lose_monitor(struct life *life, const struct thimble_end *end)
{
    enum life_state next = HALTING;
    struct error err;

    if (life->state >= HALTING)
        return;
    life->world->cancel(life);
    error_guest(&err, "%s", end->message);
    if (is_ending(life) || rows[life->state].failed == FALLING_BACK)
        next = take_failure(life, &err);
    else
        begin_ending(life, end->reason, end->message, NULL);
    enter(life, next);
}

enum life_phase life_phase(const struct life *life)
{
    return is_ending(life) && life->state != ENDED ? LIFE_STOPPING : rows[life->state].phase;
}

bool life_takes_connections(const struct life *life)
{
    return !is_ending(life) &&
           (rows[life->state].requests[REQUEST_ATTACH] == SERVE || life->state == PAUSED);
}

unsigned life_state_count(void)
{
    return STATE_COUNT;
}

const char *life_state_name(unsigned state)
{
    return rows[state].name;
}
