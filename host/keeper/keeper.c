#include "host/keeper/keeper.h"

#include "host/common/endings.h"
#include "host/common/registry.h"
#include "host/keeper/json.h"
#include "host/keeper/keeper_process.h"
#include "host/keeper/keeper_steps.h"
#include "host/migrate/departure.h"

#include <signal.h>
#include <stdio.h>
#include <sys/signalfd.h>

/* How long the monitor, which passt follows, may take to report its own end. */
#define MONITOR_FIRST_MS 1000
/* A leaving owner hangs up just before it exits, and then its parent has yet to hear of that. */
#define OWNER_REAP_MS 1

/* The world of life.h */

static enum step_result run_step(struct keeper *keeper, enum life_step step, struct error *err)
{
    keeper_step *work = start_steps[step] ?: save_steps[step] ?: migrate_steps[step];

    return (work ?: stop_steps[step])(keeper, err);
}

static void record_failure(struct keeper *keeper, const char *event, const struct error *err)
{
    record_event(&keeper->record, event, json_pack("{so*}", "message", json_text(err->message)));
}

/* `err` is NULL for a success. */
static void note_outcome(struct keeper *keeper, enum life_step step, const struct error *err)
{
    if (step == STEP_PRESERVE)
        keeper->life.is_preserved = !err && keeper->plan.detached;
    if (err && step == STEP_PRESERVE)
        record_failure(keeper, "sleep_not_kept", err);
    else if (err && keeper_is_migrating(keeper))
        record_failure(keeper, "migration_failed", err);
}

static enum step_result begin_step(struct life *life, enum life_step step, struct error *err)
{
    struct keeper *keeper = KEEPER_OF(life, life);
    enum step_result result = run_step(keeper, step, err);

    keeper->step = result == STEP_PENDING ? step : STEP_NONE;
    if (result != STEP_PENDING)
        note_outcome(keeper, step, result == STEP_FAILED ? err : NULL);
    return result;
}

static void end_step(struct step_listener *listener, const struct error *err)
{
    struct keeper *keeper = KEEPER_OF(listener, step_listener);
    enum life_step step = keeper->step;

    keeper->step = STEP_NONE;
    if (step == STEP_SAVE_DISKS || step == STEP_RESUME)
        keeper->pause_ns = monotonic_ns() - keeper->pause_began_ns;
    if (!err && step == STEP_PUBLISH && keeper->life.current->is_for_forks)
        record_event(&keeper->record, "fork",
                     json_pack("{sI}", "pause_ns", (json_int_t)keeper->pause_ns));
    else if (!err && step == STEP_PUBLISH)
        keeper->has_diff_base = keeper->life.current->kind == REQUEST_SNAPSHOT;
    if (!err && step == STEP_REFRESH && !life_was_running(&keeper->life))
        record_event(&keeper->record, "wake", NULL);
    if (!err && step == STEP_RESTORE && keeper_is_migrating(keeper) &&
        life_was_running(&keeper->life))
        departure_report_pause(keeper->life.current->client_fd,
                               monotonic_ns() - keeper->pause_began_ns);
    note_outcome(keeper, step, err);
    life_step_ended(&keeper->life, err);
}

/* For a step that waits by looking again. */
static void repeat_step(struct keeper *keeper)
{
    struct error err;
    enum step_result result = run_step(keeper, keeper->step, &err);

    if (result != STEP_PENDING)
        end_step(&keeper->step_listener, result == STEP_FAILED ? &err : NULL);
}

static void cancel_step(struct life *life)
{
    struct keeper *keeper = KEEPER_OF(life, life);

    keeper->step = STEP_NONE;
    keeper_set_timer(keeper, &keeper->retry, 0);
    storage_cancel(&keeper->storage);
    agent_close(&keeper->agent);
    monitor_calls_give_up(&keeper->calls);
    monitor_give_up(&keeper->monitor);
    if (life_phase(life) == LIFE_STOPPING)
        job_abandon(&keeper->job);
}

static void set_alarm(struct life *life, uint64_t after_ms)
{
    struct keeper *keeper = KEEPER_OF(life, life);

    keeper_set_timer(keeper, &keeper->alarm, after_ms);
}

static void restart_idleness(struct keeper *keeper)
{
    bool runs = life_phase(&keeper->life) == LIFE_RUNNING;

    keeper_set_timer(keeper, &keeper->idleness, runs ? keeper->plan.settings.idle_sleep_ms : 0);
}

static void follow_state(struct life *life)
{
    struct keeper *keeper = KEEPER_OF(life, life);
    enum life_phase phase = life_phase(life);
    enum forward_mode otherwise = phase == LIFE_ASLEEP ? FORWARD_WAKE : FORWARD_HOLD;

    if ((phase == LIFE_RUNNING || phase == LIFE_ASLEEP) && keeper->clients.starter)
        keeper_report_start(keeper);
    if (phase == LIFE_STOPPING)
        job_abandon(&keeper->job);
    if (life->has_left)
        forwards_close(&keeper->forwards);
    else if (phase == LIFE_ENDED && !keeper->told_end)
        keeper_tell_end(keeper);
    forwards_set_mode(&keeper->forwards, life_takes_connections(life) ? FORWARD_PASS : otherwise);
    clock_steps_follow(&keeper->clock, phase == LIFE_RUNNING);
    trim_follow(&keeper->trim);
    restart_idleness(keeper);
}

static bool must_write_out(const struct life *life)
{
    const struct keeper *keeper = KEEPER_OF(life, life);

    return keeper_has_writes_to_finish(keeper) && keeper->agent.is_set_up;
}

static const struct life_world world = {begin_step, cancel_step, set_alarm, follow_state,
                                        must_write_out};

/* The events that come from timers, signals and modules */

static void on_alarm(struct timer *timer)
{
    life_alarm(&KEEPER_OF(timer, alarm)->life);
}

static void on_retry(struct timer *timer)
{
    repeat_step(KEEPER_OF(timer, retry));
}

static void on_lifetime(struct timer *timer)
{
    life_stop(&KEEPER_OF(timer, lifetime)->life, THIMBLE_END_TIMEOUT, ENDING_TIMEOUT_MESSAGE);
}

/* If it is busy, the end of what keeps it so starts the timer again. */
static void on_idleness(struct timer *timer)
{
    struct keeper *keeper = KEEPER_OF(timer, idleness);

    if (!keeper_is_busy(keeper))
        life_submit(&keeper->life, &keeper->idle_sleep);
}

static void on_idle_sleep_ended(struct life_request *request, const struct error *err)
{
    struct keeper *keeper = KEEPER_OF(request, idle_sleep);

    if (err && life_phase(&keeper->life) != LIFE_STOPPING)
        record_failure(keeper, "sleep_failed", err);
}

static void on_signal(struct fd_watch *watch)
{
    struct keeper *keeper = KEEPER_OF(watch, signals);
    struct signalfd_siginfo info;

    if (read(watch->fd, &info, sizeof(info)) != sizeof(info))
        return;
    if (info.ssi_signo != SIGCHLD) {
        life_dismiss(&keeper->life);
        return;
    }
    reactor_reap(&keeper->reactor);
    if (keeper->step == STEP_REAP)
        repeat_step(keeper);
}

/* A guest powers off just after its last answer, which must still count. */
static void on_monitor_lost(struct monitor_process *process)
{
    struct keeper *keeper = KEEPER_OF(process, monitor);
    struct thimble_end end = process->end;

    if (keeper->step == STEP_SHUT_DOWN)
        talk_attend(&keeper->agent.talk);
    life_lose_monitor(&keeper->life, &end);
}

static void on_passt_verdict(struct timer *timer)
{
    struct keeper *keeper = KEEPER_OF(timer, passt_verdict);

    life_stop(&keeper->life, THIMBLE_END_ERROR, keeper->passt.reason);
}

static void on_passt_failed(struct passt *passt)
{
    struct keeper *keeper = KEEPER_OF(passt, passt);
    bool is_starting = life_phase(&keeper->life) == LIFE_STARTING;

    monitor_attend(&keeper->monitor);
    if (is_starting && !keeper->monitor.end.reason)
        on_passt_verdict(&keeper->passt_verdict);
    else
        keeper_set_timer(keeper, &keeper->passt_verdict, MONITOR_FIRST_MS);
}

static void on_connection_ended(struct forwards *forwards)
{
    restart_idleness(KEEPER_OF(forwards, forwards));
}

json_t *keeper_describe(struct clients *clients, const char *view)
{
    static const char *const released_names[LIFE_ENDED + 1] = {
        [LIFE_RUNNING] = "running", [LIFE_PAUSED] = "paused", [LIFE_ASLEEP] = "asleep"};
    struct keeper *keeper = KEEPER_OF(clients, clients);
    const char *state = released_names[life_phase(&keeper->life)];
    struct guest_facts facts = {state ? state : "busy", keeper->started, keeper->deadline_ns,
                                keeper->monitor.child.pid};

    return guest_view(view, &(struct view_sources){&keeper->plan, &facts, &keeper->forwards,
                                                   &keeper->monitor, &keeper->meter});
}

static int grant_attachment(struct clients *clients, struct attach_grant *grant, struct error *err)
{
    struct keeper *keeper = KEEPER_OF(clients, clients);
    bool fresh = keeper->agent.spare_fd < 0;

    *grant = (struct attach_grant){fresh ? agent_connect(err) : take_fd(&keeper->agent.spare_fd),
                                   fresh, keeper->plan.defaults_fd, keeper->deadline_ns,
                                   keeper->plan.settings.copy_limit_bytes};
    return grant->fd < 0 ? -1 : 0;
}

static void on_detached(struct clients *clients)
{
    struct keeper *keeper = KEEPER_OF(clients, clients);

    keeper_attend_helpers(keeper);
    written_note_command(&keeper->written);
    trim_follow(&keeper->trim);
    restart_idleness(keeper);
}

static void on_out_of_memory(struct clients *clients, const char *command)
{
    record_event(&KEEPER_OF(clients, clients)->record, "out_of_memory",
                 json_pack("{so*}", "command", json_text(command)));
}

static void on_owner_left(struct clients *clients)
{
    struct keeper *keeper = KEEPER_OF(clients, clients);

    if (keeper->step == STEP_LINGER)
        keeper_retry_after(keeper, OWNER_REAP_MS);
    life_stop(&keeper->life, THIMBLE_END_STOPPED, ENDING_STOPPED_MESSAGE);
}

/* Setting up */

static void join_modules(struct keeper *keeper, const struct keeper_files *files)
{
    static const struct clients_rules rules = {keeper_describe, grant_attachment, on_detached,
                                               on_out_of_memory, on_owner_left};
    struct step_listener *listener = &keeper->step_listener;
    struct reactor *reactor = &keeper->reactor;

    keeper->directory_fd = -1;
    keeper->deadline_ns = NEVER_NS;
    keeper->signals.ready = on_signal;
    listener->ended = end_step;
    keeper->alarm.expired = on_alarm;
    keeper->retry.expired = on_retry;
    keeper->lifetime.expired = on_lifetime;
    keeper->idleness.expired = on_idleness;
    keeper->passt_verdict.expired = on_passt_verdict;
    keeper->idle_sleep = (struct life_request){REQUEST_SLEEP, on_idle_sleep_ended};
    wire_begin(&keeper->start_answer, FRAME_OK);

    record_init(&keeper->record, reactor, files->events_fd, keeper->plan.name);
    keeper->activity.record = &keeper->record;
    guest_reports_init(&keeper->reports, reactor, &keeper->activity);
    clients_init(&keeper->clients, reactor, &keeper->life, &rules, &keeper->activity);
    keeper->clients.plan = &keeper->plan;
    forwards_init(&keeper->forwards, reactor, &keeper->life, &keeper->record, on_connection_ended);
    share_process_init(&keeper->shares, reactor, &keeper->life, &keeper->plan, &keeper->record);
    egress_process_init(&keeper->egress, &keeper->life, &keeper->plan, &keeper->record,
                        &keeper->forwards.relay);
    keeper->clients.egress = &keeper->egress;
    written_init(&keeper->written);
    template_init(&keeper->template);
    job_init(&keeper->job, reactor, listener);
    storage_init(&keeper->storage, reactor, listener, &keeper->plan, &keeper->inherited, files);
    agent_init(&keeper->agent, reactor, listener);
    monitor_calls_init(&keeper->calls, reactor, listener);
    passt_init(&keeper->passt, reactor, on_passt_failed);
    monitor_process_init(&keeper->monitor, reactor, listener, on_monitor_lost, &keeper->plan,
                         &keeper->record);
    keeper->sleeper =
        (struct sleeper){&keeper->plan, &keeper->forwards, &keeper->shares, &keeper->egress};
    keeper->clients.sleeper = &keeper->sleeper;
    trim_init(&keeper->trim, &keeper->life, &keeper->monitor, &keeper->clients);
    keeper->clients.trim = &keeper->trim;
}

static int set_up(struct keeper *keeper, struct error *err)
{
    struct keeper_files files;

    if (keeper_read_request(&keeper->plan, &files, err) < 0)
        return -1;
    int signal_fd = keeper_settle(keeper->plan.detached, err);
    if (signal_fd < 0 || reactor_open(&keeper->reactor, err) < 0)
        return -1;
    join_modules(keeper, &files);
    if (keeper->plan.task == KEEPER_TASK_RECEIVE &&
        arrival_open(&keeper->arrival, &keeper->plan, err) < 0)
        return -1;
    if (reactor_watch(&keeper->reactor, &keeper->signals, signal_fd, EPOLLIN) < 0)
        return error_host(err, "cannot watch signals: %m");
    keeper->registry_fd = registry_open(true, err);
    if (keeper->registry_fd < 0 || clock_steps_open(&keeper->clock, &keeper->reactor, err) < 0)
        return -1;
    registry_tidy(keeper->registry_fd);
    return clients_add_starter(&keeper->clients, KEEPER_FD_HANDLE, err);
}

int keeper_main(void)
{
    static struct keeper keeper; /* Large, and mostly untouched. */
    struct error err;

    if (set_up(&keeper, &err) < 0) {
        arrival_refuse(&keeper.arrival, &err);
        control_answer(KEEPER_FD_HANDLE, &err);
        fprintf(stderr, "%s\n", err.message);
        return EXIT_FAILURE;
    }
    life_begin(&keeper.life, &world, keeper.plan.name, keeper.plan.task);
    while (life_phase(&keeper.life) != LIFE_ENDED)
        reactor_turn(&keeper.reactor, NEVER_NS);
    if (keeper.record.store.written_bytes > 0)
        records_prune(keeper.registry_fd, keeper.record.store.written_bytes);
    return EXIT_SUCCESS;
}
