/* The steps at both ends of a migration. The jobs of host/migrate/ carry the stream. */
#include "host/keeper/guest_files.h"
#include "host/keeper/keeper_steps.h"
#include "host/migrate/departure.h"

/* How often to look whether the old monitor is gone. The guest stands still meanwhile. */
#define URGENT_RETRY_MS 1

/* Migrating to another host */

static int check_can_leave(struct keeper *keeper, struct error *err)
{
    monitor_attend(&keeper->monitor);
    if (keeper->monitor.loss.message[0])
        return error_config(err, "%s", keeper->monitor.loss.message);
    if (clients_are_busy(&keeper->clients))
        return error_busy(err,
                          "guest %s has a command or a copy attached; let that end first, or run "
                          "the command with `exec -d`",
                          keeper->plan.name);
    return keeper_check_has_api(keeper, err);
}

static enum step_result offer(struct keeper *keeper, struct error *err)
{
    keeper->life.tracks_writes |= keeper->plan.settings.track_dirty_pages;
    if (keeper->plan.settings.trace && !keeper->life.tracks_writes)
        return error_config(err, "a trace ends with its monitor, so a traced guest can migrate "
                                 "only if it was started with --track-dirty-pages");
    if (check_can_leave(keeper, err) < 0)
        return STEP_FAILED;

    struct departure departure = {&keeper->plan, keeper->life.current->client_fd,
                                  keeper->deadline_ns, keeper->life.tracks_writes};
    return departure_start(&keeper->job, &departure, err);
}

static enum step_result pause_alone(struct keeper *keeper, struct error *err)
{
    return check_can_leave(keeper, err) < 0 ? STEP_FAILED : step_pause(keeper, err);
}

/* The old monitor's teardown takes longer than all the rest, and only a tap has to wait for it. */
static enum step_result retire(struct keeper *keeper, struct error *err)
{
    meter_read(&keeper->meter, monitor_living_pid(&keeper->monitor));
    if (keeper->plan.link.kind != LINK_TAP)
        monitor_abandon(&keeper->monitor);
    if (step_reap(keeper, err) == STEP_DONE && !disks_any_being_written(&keeper->plan.disks))
        return STEP_DONE;
    return keeper_retry_after(keeper, URGENT_RETRY_MS);
}

static enum step_result send_guest(struct keeper *keeper, struct error *err)
{
    keeper->has_diff_base = false;
    return step_proceed(keeper, err);
}

/* The receiver's disks would lack what the guest believes that it has written. */
static enum step_result hand_over(struct keeper *keeper, struct error *err)
{
    monitor_attend(&keeper->monitor);
    if (keeper->monitor.loss.message[0])
        return error_config(err, "%s", keeper->monitor.loss.message);
    return step_proceed(keeper, err);
}

/* Receiving a guest from another host */

static enum step_result await_offer(struct keeper *keeper, struct error *err)
{
    return arrival_await_offer(&keeper->arrival, &keeper->job, err);
}

static enum step_result plan_arrival(struct keeper *keeper, struct error *err)
{
    control_begin(&keeper->inherited, CONTROL_DEFAULTS);
    if (arrival_plan(&keeper->arrival, &keeper->inherited, &keeper->start_answer, err) < 0)
        return STEP_FAILED;
    return keeper_start_helpers(keeper, err) < 0 ? STEP_FAILED : STEP_DONE;
}

static enum step_result probe(struct keeper *keeper, struct error *err)
{
    return keeper_restore_from(keeper, ARRIVAL_SOURCE(true), err);
}

static enum step_result take_in(struct keeper *keeper, struct error *err)
{
    return arrival_take_in(&keeper->arrival, &keeper->job, err);
}

static enum step_result load(struct keeper *keeper, struct error *err)
{
    return keeper_restore_from(keeper, ARRIVAL_SOURCE(false), err);
}

/* The sender has let go, so the guest must no longer end with the process that receives it. */
static enum step_result take_over(struct keeper *keeper, struct error *err)
{
    if (arrival_commit(&keeper->arrival, err) < 0)
        return STEP_FAILED;
    keeper->clients.owner = NULL;
    return step_resume(keeper, err);
}

static enum step_result confirm(struct keeper *keeper, struct error *err)
{
    (void)err;
    arrival_confirm(&keeper->arrival);
    return STEP_DONE;
}

keeper_step *const migrate_steps[STEP_COUNT] = {
    [STEP_OFFER] = offer,
    [STEP_MIRROR] = step_proceed,
    [STEP_PAUSE_ALONE] = pause_alone,
    [STEP_RETIRE] = retire,
    [STEP_SEND] = send_guest,
    [STEP_HAND_OVER] = hand_over,
    [STEP_AWAIT_OFFER] = await_offer,
    [STEP_PLAN_ARRIVAL] = plan_arrival,
    [STEP_PROBE] = probe,
    [STEP_TAKE_IN] = take_in,
    [STEP_LOAD] = load,
    [STEP_AWAIT_GO] = step_proceed,
    [STEP_TAKE_OVER] = take_over,
    [STEP_CONFIRM] = confirm,
};
