/* The steps that pause a guest, save it, put it to sleep and wake it. */
#include "host/common/file_helpers.h"
#include "host/keeper/guest_files.h"
#include "host/keeper/keeper_steps.h"
#include "host/keeper/snapshot_job.h"

#include <fcntl.h>

/* Pausing and saving */

int keeper_check_has_api(const struct keeper *keeper, struct error *err)
{
    if (!keeper->plan.one_shot)
        return 0;
    return error_config(err, "a guest made for one command cannot be paused or saved; make it with "
                             "`thimble start`");
}

enum step_result step_pause(struct keeper *keeper, struct error *err)
{
    keeper->pause_began_ns = monotonic_ns();
    return keeper_check_has_api(keeper, err) < 0
               ? STEP_FAILED
               : monitor_calls_make(&keeper->calls, CALL_PAUSE, err);
}

enum step_result step_resume(struct keeper *keeper, struct error *err)
{
    return keeper->plan.one_shot ? STEP_DONE : monitor_calls_make(&keeper->calls, CALL_RESUME, err);
}

static enum step_result stage(struct keeper *keeper, struct error *err)
{
    const struct life_request *request = keeper->life.current;

    if (request->kind == REQUEST_SLEEP && keeper_is_busy(keeper))
        return error_busy(err,
                          "guest %s has a command, a copy or a forwarded connection attached; let "
                          "that end first",
                          keeper->plan.name);
    if (keeper_check_has_api(keeper, err) < 0)
        return STEP_FAILED;
    if (request->kind == REQUEST_SLEEP && keeper->plan.settings.trace)
        return error_config(err, TRACE_FORBIDS_SLEEP "; use `thimble pause`");
    if (request->kind == REQUEST_SLEEP)
        return sleep_job_start(&keeper->job, err);
    if (request->diff && !keeper->plan.settings.track_dirty_pages)
        return error_config(err, "a diff needs a guest started with --track-dirty-pages");
    if (request->diff && !keeper->has_diff_base)
        return error_config(err, "a diff needs a snapshot to follow, with no sleep or failed "
                                 "snapshot since; take a full one");
    return snapshot_job_start(&keeper->job, &keeper->plan, request, err);
}

/* Saved memory does not outlast the host, so a disk's writes must not wait there. */
static enum step_result sync_disks(struct keeper *keeper, struct error *err)
{
    return keeper_has_writes_to_finish(keeper) ? agent_write_out(&keeper->agent, FRAME_SYNC, err)
                                               : STEP_DONE;
}

static enum step_result save_memory(struct keeper *keeper, struct error *err)
{
    const struct life_request *request = keeper->life.current;
    bool is_snapshot = request->kind == REQUEST_SNAPSHOT;

    /* The disks would lack what the saved guest believes that it has written. */
    monitor_attend(&keeper->monitor);
    if (is_snapshot && keeper->monitor.loss.message[0]) {
        *err = keeper->monitor.loss;
        return STEP_FAILED;
    }
    if (request->is_for_forks)
        return monitor_calls_make(&keeper->calls, CALL_SAVE_TRANSIENT, err);
    keeper->has_diff_base = false;
    return monitor_calls_make(&keeper->calls,
                              is_snapshot && request->diff ? CALL_SAVE_DIFF : CALL_SAVE_FULL, err);
}

enum step_result step_proceed(struct keeper *keeper, struct error *err)
{
    return job_proceed(&keeper->job, err);
}

static enum step_result discard(struct keeper *keeper, struct error *err)
{
    (void)err;
    return job_discard(&keeper->job);
}

/* Sleeping and waking */

/* Its saved memory holds a view of the disks, which another guest's writes would falsify. */
static enum step_result guard_disks(struct keeper *keeper, struct error *err)
{
    const struct life_request *request = keeper->life.current;

    if (disks_set_locked(&keeper->plan.disks, true, err) < 0)
        return STEP_FAILED;
    if (request && request->kind == REQUEST_SLEEP)
        record_event(&keeper->record, "sleep", NULL);
    return STEP_DONE;
}

static enum step_result preserve(struct keeper *keeper, struct error *err)
{
    struct guest_facts facts = {.started = keeper->started, .deadline_ns = keeper->deadline_ns};

    if (!keeper->plan.detached)
        return STEP_DONE;
    return sleeper_preserve(&keeper->sleeper, &keeper->job, &facts,
                            keeper_describe(&keeper->clients, VIEW_LISTING), err);
}

static enum step_result revive(struct keeper *keeper, struct error *err)
{
    struct guest_facts facts;

    remove_tree(AT_FDCWD, MONITOR_DIRECTORY);
    if (sleeper_revive(&keeper->sleeper, &facts, err) < 0)
        return STEP_FAILED;
    keeper->started = facts.started;
    keeper->deadline_ns = facts.deadline_ns;
    reactor_set_timer(&keeper->reactor, &keeper->lifetime, keeper->deadline_ns);
    keeper->agent.is_set_up = keeper->life.is_preserved = true;
    keeper->clients.owner = NULL;
    return STEP_DONE;
}

static enum step_result rouse(struct keeper *keeper, struct error *err)
{
    keeper->life.is_preserved = false;
    return sleeper_rouse(&keeper->sleeper, &keeper->job, life_phase(&keeper->life) == LIFE_STOPPING,
                         err);
}

enum step_result keeper_restore_from(struct keeper *keeper, struct monitor_source source,
                                     struct error *err)
{
    keeper->life.tracks_writes = source.tracks_writes || keeper->plan.settings.track_dirty_pages;
    return keeper_prepare_monitor(keeper, err) < 0 ? STEP_FAILED
                                                   : monitor_launch(&keeper->monitor, source, err);
}

static enum step_result restore(struct keeper *keeper, struct error *err)
{
    disks_set_locked(&keeper->plan.disks, false, err);
    return keeper_restore_from(
        keeper,
        (struct monitor_source){"../" ASLEEP_DIRECTORY, -1, -1, keeper_is_migrating(keeper)}, err);
}

/* The monitor has the memory mapped, so this frees nothing yet, and takes no time. */
static enum step_result refresh(struct keeper *keeper, struct error *err)
{
    remove_tree(AT_FDCWD, ASLEEP_DIRECTORY);
    return keeper_connect_link(keeper, err) < 0 ? STEP_FAILED : agent_refresh(&keeper->agent, err);
}

keeper_step *const save_steps[STEP_COUNT] = {
    [STEP_PAUSE] = step_pause,
    [STEP_RESUME] = step_resume,
    [STEP_STAGE] = stage,
    [STEP_SYNC] = sync_disks,
    [STEP_SAVE_MEMORY] = save_memory,
    [STEP_SAVE_DISKS] = step_proceed,
    [STEP_PUBLISH] = step_proceed,
    [STEP_DISCARD] = discard,
    [STEP_GUARD_DISKS] = guard_disks,
    [STEP_RESTORE] = restore,
    [STEP_REFRESH] = refresh,
    [STEP_PRESERVE] = preserve,
    [STEP_ROUSE] = rouse,
    [STEP_REVIVE] = revive,
};
