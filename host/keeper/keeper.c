#include "host/keeper/keeper.h"

#include "host/common/deadline.h"
#include "host/common/endings.h"
#include "host/common/file_helpers.h"
#include "host/common/registry.h"
#include "host/keeper/clients.h"
#include "host/keeper/clock_steps.h"
#include "host/keeper/clone.h"
#include "host/keeper/egress_process.h"
#include "host/keeper/forwards.h"
#include "host/keeper/guest_files.h"
#include "host/keeper/guest_reports.h"
#include "host/keeper/guest_views.h"
#include "host/keeper/json.h"
#include "host/keeper/keeper_process.h"
#include "host/keeper/monitor_calls.h"
#include "host/keeper/monitor_process.h"
#include "host/keeper/passt.h"
#include "host/keeper/share_process.h"
#include "host/keeper/snapshot_job.h"
#include "host/keeper/storage.h"
#include "host/keeper/template_builder.h"
#include "host/keeper/written.h"
#include "host/migrate/arrival.h"
#include "host/migrate/departure.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/signalfd.h>
#include <sys/stat.h>

/* Nothing announces that a lock is free, so a step that waits for one looks again this often. */
#define RETRY_MS 10
/* Likewise while the guest stands still. */
#define URGENT_RETRY_MS 1
/* A monitor lets go of its disks a moment after it has let go of its name. */
#define DISK_GRACE_MS 1000
/* How long the monitor, which passt follows, may take to report its own end. */
#define MONITOR_FIRST_MS 1000
/* How long a leaving owner may have the CPU before the teardown starts. */
#define OWNER_EXIT_MS 100
/* It hangs up just before it exits, and then its parent has yet to hear of that. */
#define OWNER_REAP_MS 1

/* No other file sees this. */
struct keeper {
    struct life life;
    struct guest_plan plan;
    struct reactor reactor;
    struct fd_watch signals;
    int registry_fd, directory_fd; /* The second holds the lock that marks the guest as alive. */

    enum life_step step;
    struct step_listener step_listener;
    struct timer alarm, retry, lifetime, idleness, passt_verdict;
    struct life_request idle_sleep;

    struct wire_buffer start_answer, inherited;
    time_t started;
    uint64_t deadline_ns, disk_grace_ns;
    uint64_t pause_began_ns, pause_ns; /* Of the latest save. */
    bool has_diff_base; /* The pages dirtied since a snapshot that the user holds are known. */
    bool told_end;

    struct event_record record;
    struct activity activity;
    struct guest_reports reports;
    struct clients clients;
    struct forwards forwards;
    struct meter meter;
    struct written written;
    struct clone clone;
    struct template template;
    struct job job;
    struct arrival arrival;
    struct sleeper sleeper;
    struct trim trim;
    struct storage storage;
    struct agent agent;
    struct clock_steps clock;
    struct monitor_calls calls;
    struct passt passt;
    struct share_process shares;
    struct egress_process egress;
    struct monitor_process monitor;
};

#define KEEPER_OF(pointer, member) CONTAINER_OF(pointer, struct keeper, member)

static void set_timer(struct keeper *keeper, struct timer *timer, uint64_t after_ms)
{
    reactor_set_timer(&keeper->reactor, timer, after_ms ? deadline_after(after_ms) : NEVER_NS);
}

static enum step_result retry_after(struct keeper *keeper, uint64_t after_ms)
{
    set_timer(keeper, &keeper->retry, after_ms);
    return STEP_PENDING;
}

static bool keeps_writes(const struct keeper *keeper)
{
    return disks_any_persistent(&keeper->plan.disks);
}

static bool has_writes_to_finish(const struct keeper *keeper)
{
    return keeps_writes(keeper) || share_plan_any_writable(&keeper->plan.shares);
}

/* So that what they have seen is in the record before what follows it. */
static void attend_helpers(struct keeper *keeper)
{
    report_pipe_attend(&keeper->shares.reports);
    report_pipe_attend(&keeper->egress.events.pipe);
}

/* Starting */

static enum step_result claim(struct keeper *keeper, struct error *err)
{
    bool revives = keeper->plan.task == KEEPER_TASK_REVIVE;

    keeper->directory_fd =
        (revives ? registry_reclaim : registry_claim)(keeper->registry_fd, keeper->plan.name, err);
    if (keeper->directory_fd < 0)
        return errno == EAGAIN ? retry_after(keeper, RETRY_MS) : STEP_FAILED;
    if (fchdir(keeper->directory_fd) < 0)
        return error_host(err, "cannot enter the guest's directory: %m");
    if (keeper->plan.settings.name || !keeper->plan.one_shot)
        (revives ? record_resume : record_keep)(&keeper->record, keeper->registry_fd);
    if (clients_listen(&keeper->clients, err) < 0 ||
        (!revives && forwards_open(&keeper->forwards, &keeper->plan.settings, err) < 0))
        return STEP_FAILED;
    return STEP_DONE;
}

static enum step_result import(struct keeper *keeper, struct error *err)
{
    struct guest_plan *plan = &keeper->plan;

    control_begin(&keeper->inherited, CONTROL_DEFAULTS);
    if (!plan->settings.from)
        return plan_machine(plan, err) < 0 ? STEP_FAILED : storage_add_root(&keeper->storage, err);
    if (clone_plan(&keeper->clone, plan, &keeper->inherited, &keeper->start_answer, err) < 0)
        return STEP_FAILED;
    keeper->has_diff_base = plan->origin == ORIGIN_SNAPSHOT;
    if (plan->origin == ORIGIN_SNAPSHOT)
        written_open(&keeper->written, keeper->registry_fd, keeper->clone.directory_fd);
    return STEP_DONE;
}

static int start_helpers(struct keeper *keeper, struct error *err)
{
    return share_process_start(&keeper->shares, keeper->clone.directory_fd, err) < 0
               ? -1
               : egress_process_start(&keeper->egress, err);
}

static enum step_result make_disks(struct keeper *keeper, struct error *err)
{
    if (start_helpers(keeper, err) < 0)
        return STEP_FAILED;
    if (keeper->plan.settings.from)
        return clone_copy_disks(&keeper->clone, &keeper->job, err);
    return storage_add_others(&keeper->storage, err);
}

/* Only now, so that an import does not count against it. */
static enum step_result begin_lifetime(struct keeper *keeper, struct error *err)
{
    uint64_t timeout_ms = keeper->plan.settings.timeout_ms;

    keeper->started = time(NULL);
    keeper->life.lifetime_ms = timeout_ms;
    if (timeout_ms)
        keeper->deadline_ns = deadline_after(timeout_ms);
    reactor_set_timer(&keeper->reactor, &keeper->lifetime, keeper->deadline_ns);
    return plan_settle_defaults(&keeper->plan, &keeper->inherited, err) < 0 ? STEP_FAILED
                                                                            : STEP_DONE;
}

/* A disk that a living guest holds is for the monitor to refuse. */
static enum step_result await_disks(struct keeper *keeper, struct error *err)
{
    if (disks_any_taken(&keeper->plan.disks)) {
        if (registry_has_orphan(keeper->registry_fd))
            keeper->disk_grace_ns = deadline_after(DISK_GRACE_MS);
        if (!deadline_passed(keeper->disk_grace_ns))
            return retry_after(keeper, RETRY_MS);
    }
    if (keeps_writes(keeper) && mknod(REGISTRY_KEEPS_WRITES, S_IFREG | 0600, 0) < 0) {
        error_set(err, ERROR_HOST, "%m");
        return blame_state_directory(err);
    }
    return begin_lifetime(keeper, err);
}

static int prepare_monitor(struct keeper *keeper, struct error *err)
{
    if (monitor_prepare(err) < 0 || forwards_listen_for_guest(&keeper->forwards, err) < 0 ||
        share_process_listen(&keeper->shares, err) < 0 ||
        egress_process_listen(&keeper->egress, err) < 0)
        return -1;
    if (guest_reports_listen(&keeper->reports, err) < 0)
        return -1;
    return keeper->plan.link.kind == LINK_USER ? passt_listen(&keeper->passt, err) : 0;
}

static int connect_link(struct keeper *keeper, struct error *err)
{
    const struct guest_plan *plan = &keeper->plan;

    if (plan->link.kind != LINK_USER)
        return 0;
    return passt_connect(&keeper->passt, &plan->link, link_kind_of(&plan->settings) == LINK_USER,
                         err);
}

static enum step_result find_template(struct keeper *keeper, struct error *err)
{
    struct template *template = &keeper->template;

    if (keeper->plan.origin != ORIGIN_BOOT ||
        !template_find(template, &keeper->plan, keeper->registry_fd))
        return error_host(err, "there is no template");
    keeper->plan.origin = ORIGIN_TEMPLATE;
    written_open(&keeper->written, keeper->registry_fd, template->directory_fd);
    return STEP_DONE;
}

static enum step_result try_template(struct keeper *keeper, struct error *err)
{
    struct monitor_source source = {NULL, keeper->template.directory_fd, keeper->written.list_fd};

    return prepare_monitor(keeper, err) < 0 ? STEP_FAILED
                                            : monitor_launch(&keeper->monitor, source, err);
}

static enum step_result launch(struct keeper *keeper, struct error *err)
{
    struct guest_plan *plan = &keeper->plan;
    struct monitor_source source = {plan->settings.from, -1, keeper->written.list_fd};

    if (plan->origin == ORIGIN_TEMPLATE) {
        plan->origin = ORIGIN_BOOT;
        record_event(&keeper->record, "template_failed",
                     json_pack("{so*}", "message", json_text(keeper->life.failure.message)));
    }
    if (prepare_monitor(keeper, err) < 0 ||
        (plan->origin == ORIGIN_BOOT && agent_listen(&keeper->agent, err) < 0))
        return STEP_FAILED;
    return monitor_launch(&keeper->monitor, source, err);
}

static enum step_result introduce(struct keeper *keeper, struct error *err)
{
    const char *from = keeper->plan.settings.from;
    struct wire_buffer listens = {0};

    if (connect_link(keeper, err) < 0 || (from && clone_finish(&keeper->clone, from, err) < 0))
        return STEP_FAILED;

    size_t count = forwards_add_requests(&keeper->forwards, &listens);
    count += egress_process_add_request(&keeper->egress, &listens);
    return agent_introduce(&keeper->agent, &keeper->plan, &listens, count, err);
}

/* Only a boot that works shows that the template was at fault, or that one can be built. */
static void settle_template(struct keeper *keeper)
{
    keeper->monitor.is_on_trial = false;
    if (keeper->plan.origin == ORIGIN_BOOT && keeper->template.directory_fd >= 0)
        template_discard(&keeper->template);
    template_build(&keeper->template, &keeper->plan);
    template_close(&keeper->template);
}

static void report_start(struct keeper *keeper)
{
    struct wire_buffer *answer = &keeper->start_answer;
    const char *weak_jail = keeper->monitor.weak_jail;

    written_note_start(&keeper->written, keeper->monitor.child.pid, keeper->plan.memory_bytes);
    close(KEEPER_FD_PROGRESS);
    if (keeper->plan.task == KEEPER_TASK_START)
        settle_template(keeper);
    if (keeper->plan.detached)
        agent_close(&keeper->agent);
    wire_add_text(answer, "name", keeper->plan.name);
    wire_add_text(answer, "keeps_writes", keeps_writes(keeper) ? "1" : NULL);
    wire_add_text(answer, "warning", weak_jail[0] ? weak_jail : NULL);
    clients_tell_start(&keeper->clients, answer, keeper->plan.detached);
}

/* Pausing and saving */

static int check_has_api(const struct keeper *keeper, struct error *err)
{
    if (!keeper->plan.one_shot)
        return 0;
    return error_config(err, "a guest made for one command cannot be paused or saved; make it with "
                             "`thimble start`");
}

static enum step_result pause_guest(struct keeper *keeper, struct error *err)
{
    keeper->pause_began_ns = monotonic_ns();
    return check_has_api(keeper, err) < 0 ? STEP_FAILED
                                          : monitor_calls_make(&keeper->calls, CALL_PAUSE, err);
}

static enum step_result resume_guest(struct keeper *keeper, struct error *err)
{
    return keeper->plan.one_shot ? STEP_DONE : monitor_calls_make(&keeper->calls, CALL_RESUME, err);
}

static bool is_busy(struct keeper *keeper)
{
    return clients_are_busy(&keeper->clients) ||
           relay_process_is_busy(&keeper->forwards.relay, life_was_paused(&keeper->life));
}

static enum step_result stage(struct keeper *keeper, struct error *err)
{
    const struct life_request *request = keeper->life.current;

    if (request->kind == REQUEST_SLEEP && is_busy(keeper))
        return error_busy(err,
                          "guest %s has a command, a copy or a forwarded connection attached; let "
                          "that end first",
                          keeper->plan.name);
    if (check_has_api(keeper, err) < 0)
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
    return has_writes_to_finish(keeper) ? agent_write_out(&keeper->agent, FRAME_SYNC, err)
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

static enum step_result proceed(struct keeper *keeper, struct error *err)
{
    return job_proceed(&keeper->job, err);
}

static enum step_result discard(struct keeper *keeper, struct error *err)
{
    (void)err;
    return job_discard(&keeper->job);
}

/* Sleeping and waking */

static enum step_result reap(struct keeper *keeper, struct error *err)
{
    bool is_last = life_is_over(&keeper->life);

    (void)err;
    agent_close(&keeper->agent);
    monitor_calls_close(&keeper->calls);
    written_close(&keeper->written);
    set_timer(keeper, &keeper->passt_verdict, 0);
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

static json_t *describe(struct clients *clients, const char *view);

static enum step_result preserve(struct keeper *keeper, struct error *err)
{
    struct guest_facts facts = {.started = keeper->started, .deadline_ns = keeper->deadline_ns};

    if (!keeper->plan.detached)
        return STEP_DONE;
    return sleeper_preserve(&keeper->sleeper, &keeper->job, &facts,
                            describe(&keeper->clients, VIEW_LISTING), err);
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

static enum step_result restore_from(struct keeper *keeper, struct monitor_source source,
                                     struct error *err)
{
    keeper->life.tracks_writes = source.tracks_writes || keeper->plan.settings.track_dirty_pages;
    return prepare_monitor(keeper, err) < 0 ? STEP_FAILED
                                            : monitor_launch(&keeper->monitor, source, err);
}

static bool is_migrating(const struct keeper *keeper)
{
    return keeper->life.current && keeper->life.current->kind == REQUEST_MIGRATE;
}

static enum step_result restore(struct keeper *keeper, struct error *err)
{
    disks_set_locked(&keeper->plan.disks, false, err);
    return restore_from(
        keeper, (struct monitor_source){"../" ASLEEP_DIRECTORY, -1, -1, is_migrating(keeper)}, err);
}

/* The monitor has the memory mapped, so this frees nothing yet, and takes no time. */
static enum step_result refresh(struct keeper *keeper, struct error *err)
{
    remove_tree(AT_FDCWD, ASLEEP_DIRECTORY);
    return connect_link(keeper, err) < 0 ? STEP_FAILED : agent_refresh(&keeper->agent, err);
}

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
    return check_has_api(keeper, err);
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
    return check_can_leave(keeper, err) < 0 ? STEP_FAILED : pause_guest(keeper, err);
}

/* The old monitor's teardown takes longer than all the rest, and only a tap has to wait for it. */
static enum step_result retire(struct keeper *keeper, struct error *err)
{
    meter_read(&keeper->meter, monitor_living_pid(&keeper->monitor));
    if (keeper->plan.link.kind != LINK_TAP)
        monitor_abandon(&keeper->monitor);
    if (reap(keeper, err) == STEP_DONE && !disks_any_being_written(&keeper->plan.disks))
        return STEP_DONE;
    return retry_after(keeper, URGENT_RETRY_MS);
}

static enum step_result send_guest(struct keeper *keeper, struct error *err)
{
    keeper->has_diff_base = false;
    return proceed(keeper, err);
}

/* The receiver's disks would lack what the guest believes that it has written. */
static enum step_result hand_over(struct keeper *keeper, struct error *err)
{
    monitor_attend(&keeper->monitor);
    if (keeper->monitor.loss.message[0])
        return error_config(err, "%s", keeper->monitor.loss.message);
    return proceed(keeper, err);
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
    return start_helpers(keeper, err) < 0 ? STEP_FAILED : STEP_DONE;
}

static enum step_result probe(struct keeper *keeper, struct error *err)
{
    return restore_from(keeper, ARRIVAL_SOURCE(true), err);
}

static enum step_result take_in(struct keeper *keeper, struct error *err)
{
    return arrival_take_in(&keeper->arrival, &keeper->job, err);
}

static enum step_result load(struct keeper *keeper, struct error *err)
{
    return restore_from(keeper, ARRIVAL_SOURCE(false), err);
}

/* The sender has let go, so the guest must no longer end with the process that receives it. */
static enum step_result take_over(struct keeper *keeper, struct error *err)
{
    if (arrival_commit(&keeper->arrival, err) < 0)
        return STEP_FAILED;
    keeper->clients.owner = NULL;
    return resume_guest(keeper, err);
}

static enum step_result confirm(struct keeper *keeper, struct error *err)
{
    (void)err;
    arrival_confirm(&keeper->arrival);
    return STEP_DONE;
}

/* Stopping */

static enum step_result shut_down(struct keeper *keeper, struct error *err)
{
    return agent_write_out(&keeper->agent, FRAME_SHUTDOWN, err);
}

static enum step_result halt(struct keeper *keeper, struct error *err)
{
    (void)err;
    monitor_attend(&keeper->monitor);
    if (keeps_writes(keeper) || keeper->plan.settings.events || keeper->plan.settings.trace)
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
static void tell_end(struct keeper *keeper)
{
    const struct guest_plan *plan = &keeper->plan;
    struct error storage, ignored;
    const struct error *loss = settle_end(keeper, &storage);

    keeper->told_end = true;
    attend_helpers(keeper);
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
        keeps_writes(keeper))
        return STEP_DONE;
    tell_end(keeper);
    return retry_after(keeper, OWNER_EXIT_MS);
}

/* The world of life.h */

static enum step_result (*const steps[STEP_COUNT])(struct keeper *keeper, struct error *err) = {
    [STEP_CLAIM] = claim,
    [STEP_IMPORT] = import,
    [STEP_MAKE_DISKS] = make_disks,
    [STEP_AWAIT_DISKS] = await_disks,
    [STEP_FIND_TEMPLATE] = find_template,
    [STEP_TRY_TEMPLATE] = try_template,
    [STEP_LAUNCH] = launch,
    [STEP_INTRODUCE] = introduce,
    [STEP_PAUSE] = pause_guest,
    [STEP_RESUME] = resume_guest,
    [STEP_STAGE] = stage,
    [STEP_SYNC] = sync_disks,
    [STEP_SAVE_MEMORY] = save_memory,
    [STEP_SAVE_DISKS] = proceed,
    [STEP_PUBLISH] = proceed,
    [STEP_DISCARD] = discard,
    [STEP_REAP] = reap,
    [STEP_GUARD_DISKS] = guard_disks,
    [STEP_RESTORE] = restore,
    [STEP_REFRESH] = refresh,
    [STEP_PRESERVE] = preserve,
    [STEP_ROUSE] = rouse,
    [STEP_REVIVE] = revive,
    [STEP_OFFER] = offer,
    [STEP_MIRROR] = proceed,
    [STEP_PAUSE_ALONE] = pause_alone,
    [STEP_RETIRE] = retire,
    [STEP_SEND] = send_guest,
    [STEP_HAND_OVER] = hand_over,
    [STEP_AWAIT_OFFER] = await_offer,
    [STEP_PLAN_ARRIVAL] = plan_arrival,
    [STEP_PROBE] = probe,
    [STEP_TAKE_IN] = take_in,
    [STEP_LOAD] = load,
    [STEP_AWAIT_GO] = proceed,
    [STEP_TAKE_OVER] = take_over,
    [STEP_CONFIRM] = confirm,
    [STEP_SHUT_DOWN] = shut_down,
    [STEP_HALT] = halt,
    [STEP_LINGER] = linger,
};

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
    else if (err && is_migrating(keeper))
        record_failure(keeper, "migration_failed", err);
}

static enum step_result begin_step(struct life *life, enum life_step step, struct error *err)
{
    struct keeper *keeper = KEEPER_OF(life, life);
    enum step_result result = steps[step](keeper, err);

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
    if (!err && step == STEP_RESTORE && is_migrating(keeper) && life_was_running(&keeper->life))
        departure_report_pause(keeper->life.current->client_fd,
                               monotonic_ns() - keeper->pause_began_ns);
    note_outcome(keeper, step, err);
    life_step_ended(&keeper->life, err);
}

/* For a step that waits by looking again. */
static void repeat_step(struct keeper *keeper)
{
    struct error err;
    enum step_result result = steps[keeper->step](keeper, &err);

    if (result != STEP_PENDING)
        end_step(&keeper->step_listener, result == STEP_FAILED ? &err : NULL);
}

static void cancel_step(struct life *life)
{
    struct keeper *keeper = KEEPER_OF(life, life);

    keeper->step = STEP_NONE;
    set_timer(keeper, &keeper->retry, 0);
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

    set_timer(keeper, &keeper->alarm, after_ms);
}

static void restart_idleness(struct keeper *keeper)
{
    bool runs = life_phase(&keeper->life) == LIFE_RUNNING;

    set_timer(keeper, &keeper->idleness, runs ? keeper->plan.settings.idle_sleep_ms : 0);
}

static void follow_state(struct life *life)
{
    struct keeper *keeper = KEEPER_OF(life, life);
    enum life_phase phase = life_phase(life);
    enum forward_mode otherwise = phase == LIFE_ASLEEP ? FORWARD_WAKE : FORWARD_HOLD;

    if ((phase == LIFE_RUNNING || phase == LIFE_ASLEEP) && keeper->clients.starter)
        report_start(keeper);
    if (phase == LIFE_STOPPING)
        job_abandon(&keeper->job);
    if (life->has_left)
        forwards_close(&keeper->forwards);
    else if (phase == LIFE_ENDED && !keeper->told_end)
        tell_end(keeper);
    forwards_set_mode(&keeper->forwards, life_takes_connections(life) ? FORWARD_PASS : otherwise);
    clock_steps_follow(&keeper->clock, phase == LIFE_RUNNING);
    trim_follow(&keeper->trim);
    restart_idleness(keeper);
}

static bool must_write_out(const struct life *life)
{
    const struct keeper *keeper = KEEPER_OF(life, life);

    return has_writes_to_finish(keeper) && keeper->agent.is_set_up;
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

    if (!is_busy(keeper))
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
        set_timer(keeper, &keeper->passt_verdict, MONITOR_FIRST_MS);
}

static void on_connection_ended(struct forwards *forwards)
{
    restart_idleness(KEEPER_OF(forwards, forwards));
}

static json_t *describe(struct clients *clients, const char *view)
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

    attend_helpers(keeper);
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
        retry_after(keeper, OWNER_REAP_MS);
    life_stop(&keeper->life, THIMBLE_END_STOPPED, ENDING_STOPPED_MESSAGE);
}

/* Setting up */

static void join_modules(struct keeper *keeper, const struct keeper_files *files)
{
    static const struct clients_rules rules = {describe, grant_attachment, on_detached,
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
