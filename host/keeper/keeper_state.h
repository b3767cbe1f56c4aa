/* All that a keeper holds. Only keeper.c and the steps see this; a module gets just its own part.
 */
#pragma once

#include "host/common/deadline.h"
#include "host/keeper/clients.h"
#include "host/keeper/clock_steps.h"
#include "host/keeper/clone.h"
#include "host/keeper/egress_process.h"
#include "host/keeper/forwards.h"
#include "host/keeper/guest_reports.h"
#include "host/keeper/guest_views.h"
#include "host/keeper/monitor_calls.h"
#include "host/keeper/monitor_process.h"
#include "host/keeper/passt.h"
#include "host/keeper/share_process.h"
#include "host/keeper/storage.h"
#include "host/keeper/template_builder.h"
#include "host/keeper/written.h"
#include "host/migrate/arrival.h"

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

static inline void keeper_set_timer(struct keeper *keeper, struct timer *timer, uint64_t after_ms)
{
    reactor_set_timer(&keeper->reactor, timer, after_ms ? deadline_after(after_ms) : NEVER_NS);
}

static inline enum step_result keeper_retry_after(struct keeper *keeper, uint64_t after_ms)
{
    keeper_set_timer(keeper, &keeper->retry, after_ms);
    return STEP_PENDING;
}

static inline bool keeper_keeps_writes(const struct keeper *keeper)
{
    return disks_any_persistent(&keeper->plan.disks);
}

static inline bool keeper_has_writes_to_finish(const struct keeper *keeper)
{
    return keeper_keeps_writes(keeper) || share_plan_any_writable(&keeper->plan.shares);
}

/* So that what they have seen is in the record before what follows it. */
static inline void keeper_attend_helpers(struct keeper *keeper)
{
    report_pipe_attend(&keeper->shares.reports);
    report_pipe_attend(&keeper->egress.events.pipe);
}

static inline bool keeper_is_busy(struct keeper *keeper)
{
    return clients_are_busy(&keeper->clients) ||
           relay_process_is_busy(&keeper->forwards.relay, life_was_paused(&keeper->life));
}

static inline bool keeper_is_migrating(const struct keeper *keeper)
{
    return keeper->life.current && keeper->life.current->kind == REQUEST_MIGRATE;
}

/* A view of host/keeper/guest_views.h. */
json_t *keeper_describe(struct clients *clients, const char *view);
