/* The steps that end a guest, or only its monitor. */
#include "host/common/endings.h"
#include "host/common/registry.h"
#include "host/keeper/keeper_steps.h"

#include <stdio.h>

/* How long a leaving owner may have the CPU before the teardown starts. */
#define OWNER_EXIT_MS 100

enum step_result step_reap(struct keeper *keeper, struct error *err)
{
    bool is_last = life_is_over(&keeper->life);

    (void)err;
    agent_close(&keeper->agent);
    monitor_calls_close(&keeper->calls);
    written_close(&keeper->written);
    keeper_set_timer(keeper, &keeper->passt_verdict, 0);
    if (!is_last)
        meter_read(&keeper->meter, monitor_living_pid(&keeper->monitor));

    bool passt_is_gone = passt_remove(&keeper->passt);
    bool relay_is_gone = !is_last || relay_process_remove(&keeper->forwards.relay);
    bool shares_are_gone = !is_last || share_process_remove(&keeper->shares);
    bool egress_is_gone = !is_last || relay_process_remove(&keeper->egress.relay);
    return monitor_remove(&keeper->monitor) && passt_is_gone && relay_is_gone && shares_are_gone &&
                   egress_is_gone
               ? STEP_DONE
               : STEP_PENDING;
}

static enum step_result shut_down(struct keeper *keeper, struct error *err)
{
    return agent_write_out(&keeper->agent, FRAME_SHUTDOWN, err);
}

static enum step_result halt(struct keeper *keeper, struct error *err)
{
    (void)err;
    monitor_attend(&keeper->monitor);
    if (keeper_keeps_writes(keeper) || keeper->plan.settings.events || keeper->plan.settings.trace)
        return monitor_halt(&keeper->monitor);
    return STEP_DONE;
}

/* Returns why writes were lost, or NULL. A loss turns an orderly end into a failure. */
static const struct error *settle_end(struct keeper *keeper, struct error *storage)
{
    struct thimble_end *end = &keeper->life.end;
    const struct error *loss = &keeper->monitor.loss;

    if (!loss->message[0]) {
        if (!keeper->life.unwritten.message[0])
            return NULL;
        error_guest(storage,
                    "guest %s ended without writing out its disks, so its last writes may be "
                    "lost: %.800s",
                    keeper->plan.name, keeper->life.unwritten.message);
        loss = storage;
    }
    if (end->reason == THIMBLE_END_STOPPED || end->reason == THIMBLE_END_POWEROFF) {
        end->reason = THIMBLE_END_ERROR;
        snprintf(end->message, sizeof(end->message), "%s", loss->message);
    }
    return loss;
}

/* The files go first, so that whoever hears of the end finds nothing left. */
void keeper_tell_end(struct keeper *keeper)
{
    const struct guest_plan *plan = &keeper->plan;
    struct error storage, ignored;
    const struct error *loss = settle_end(keeper, &storage);

    keeper->told_end = true;
    keeper_attend_helpers(keeper);
    disks_set_locked(&plan->disks, false, &ignored);
    forwards_close(&keeper->forwards);
    /* A keeper that could not take a sleeping guest over leaves it as it was. */
    if (plan->task == KEEPER_TASK_REVIVE && !keeper->started) {
        clients_tell_end(&keeper->clients, &keeper->life.end, NULL, &keeper->life.failure);
        return;
    }
    if (keeper->directory_fd >= 0) {
        if (plan->settings.name || !plan->one_shot)
            endings_add(keeper->registry_fd, plan->name, &keeper->life.end);
        if (registry_release(keeper->registry_fd, plan->name) == 0)
            close_fd(&keeper->directory_fd);
    }
    arrival_refuse(&keeper->arrival, &keeper->life.failure);
    clients_close_activity(&keeper->clients);
    record_end(&keeper->record, &keeper->life.end);
    clients_tell_end(&keeper->clients, &keeper->life.end, loss, &keeper->life.failure);
}

/* With nothing to write out, an exiting owner hears of the end first, and the monitor dies after.
 */
static enum step_result linger(struct keeper *keeper, struct error *err)
{
    (void)err;
    if (keeper->told_end || !keeper->clients.owner_is_exiting || keeper->plan.settings.events ||
        keeper_keeps_writes(keeper))
        return STEP_DONE;
    keeper_tell_end(keeper);
    return keeper_retry_after(keeper, OWNER_EXIT_MS);
}

keeper_step *const stop_steps[STEP_COUNT] = {
    [STEP_REAP] = step_reap,
    [STEP_SHUT_DOWN] = shut_down,
    [STEP_HALT] = halt,
    [STEP_LINGER] = linger,
};
