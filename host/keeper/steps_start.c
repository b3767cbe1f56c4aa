/* The steps that start a guest: from a boot, a template or a snapshot. */
#include "host/common/registry.h"
#include "host/keeper/json.h"
#include "host/keeper/keeper_steps.h"

#include <sys/stat.h>

/* Nothing announces that a lock is free, so a step that waits for one looks again this often. */
#define RETRY_MS 10
/* A monitor lets go of its disks a moment after it has let go of its name. */
#define DISK_GRACE_MS 1000

static enum step_result claim(struct keeper *keeper, struct error *err)
{
    bool revives = keeper->plan.task == KEEPER_TASK_REVIVE;

    keeper->directory_fd =
        (revives ? registry_reclaim : registry_claim)(keeper->registry_fd, keeper->plan.name, err);
    if (keeper->directory_fd < 0)
        return errno == EAGAIN ? keeper_retry_after(keeper, RETRY_MS) : STEP_FAILED;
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

int keeper_start_helpers(struct keeper *keeper, struct error *err)
{
    return share_process_start(&keeper->shares, keeper->clone.directory_fd, err) < 0
               ? -1
               : egress_process_start(&keeper->egress, err);
}

static enum step_result make_disks(struct keeper *keeper, struct error *err)
{
    if (keeper_start_helpers(keeper, err) < 0)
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
            return keeper_retry_after(keeper, RETRY_MS);
    }
    if (keeper_keeps_writes(keeper) && mknod(REGISTRY_KEEPS_WRITES, S_IFREG | 0600, 0) < 0) {
        error_set(err, ERROR_HOST, "%m");
        return blame_state_directory(err);
    }
    return begin_lifetime(keeper, err);
}

int keeper_prepare_monitor(struct keeper *keeper, struct error *err)
{
    if (monitor_prepare(err) < 0 || forwards_listen_for_guest(&keeper->forwards, err) < 0 ||
        share_process_listen(&keeper->shares, err) < 0 ||
        egress_process_listen(&keeper->egress, err) < 0)
        return -1;
    if (guest_reports_listen(&keeper->reports, err) < 0)
        return -1;
    return keeper->plan.link.kind == LINK_USER ? passt_listen(&keeper->passt, err) : 0;
}

int keeper_connect_link(struct keeper *keeper, struct error *err)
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

    return keeper_prepare_monitor(keeper, err) < 0 ? STEP_FAILED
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
    if (keeper_prepare_monitor(keeper, err) < 0 ||
        (plan->origin == ORIGIN_BOOT && agent_listen(&keeper->agent, err) < 0))
        return STEP_FAILED;
    return monitor_launch(&keeper->monitor, source, err);
}

static enum step_result introduce(struct keeper *keeper, struct error *err)
{
    const char *from = keeper->plan.settings.from;
    struct wire_buffer listens = {0};

    if (keeper_connect_link(keeper, err) < 0 ||
        (from && clone_finish(&keeper->clone, from, err) < 0))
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

void keeper_report_start(struct keeper *keeper)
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
    wire_add_text(answer, "keeps_writes", keeper_keeps_writes(keeper) ? "1" : NULL);
    wire_add_text(answer, "warning", weak_jail[0] ? weak_jail : NULL);
    clients_tell_start(&keeper->clients, answer, keeper->plan.detached);
}

keeper_step *const start_steps[STEP_COUNT] = {
    [STEP_CLAIM] = claim,
    [STEP_IMPORT] = import,
    [STEP_MAKE_DISKS] = make_disks,
    [STEP_AWAIT_DISKS] = await_disks,
    [STEP_FIND_TEMPLATE] = find_template,
    [STEP_TRY_TEMPLATE] = try_template,
    [STEP_LAUNCH] = launch,
    [STEP_INTRODUCE] = introduce,
};
