#include "host/keeper/trim.h"

#include "host/common/deadline.h"
#include "host/keeper/clients.h"
#include "host/keeper/json.h"
#include "host/keeper/meter.h"
#include "host/keeper/trim_job.h"

#include <sys/mman.h>

/* A guest is idle once it has had no command, and used little CPU time, for this long. */
#define IDLE_MS     10000
#define IDLE_CPU_NS (IDLE_MS / 10 * NS_PER_MS)
/* With less work than this since it was last asked, a guest has freed nothing to speak of. */
#define WORK_CPU_NS (5 * NS_PER_MS)
/* A guest this small is left in peace. */
#define SMALL_BYTES (64 * MIB)

struct trim_client {
    int answer_fd;
    struct trim_client *next;
};

static pid_t monitor_pid(const struct trim *trim)
{
    return monitor_living_pid(trim->monitor);
}

static void answer(int fd, uint64_t freed_bytes, uint64_t resident_bytes)
{
    struct wire_buffer frame = {0};

    wire_begin(&frame, FRAME_OK);
    wire_add_number(&frame, "freed_bytes", freed_bytes);
    wire_add_number(&frame, "resident_bytes", resident_bytes);
    control_send(fd, &frame, NULL, 0, MSG_DONTWAIT);
}

static void answer_served(struct trim *trim, const struct error *err)
{
    uint64_t resident_bytes = meter_resident_bytes(monitor_pid(trim));
    uint64_t freed_bytes = max_u64(trim->resident_before_bytes, resident_bytes) - resident_bytes;

    if (!err && (trim->served || freed_bytes >= TRIM_WORTH_BYTES / 2))
        record_event(trim->monitor->record, "trim",
                     json_pack("{sI}", "freed_bytes", (json_int_t)freed_bytes));
    for (struct trim_client *client; (client = trim->served); free(client)) {
        trim->served = client->next;
        if (err)
            control_answer(client->answer_fd, err);
        else
            answer(client->answer_fd, freed_bytes, resident_bytes);
        close(client->answer_fd);
    }
}

static int explain_interruption(const struct trim *trim, struct error *err)
{
    return error_busy(err, "guest %s is busy with another request; try again when it runs",
                      trim->life->name);
}

static enum step_result start_job(struct trim *trim, struct error *err)
{
    if (life_phase(trim->life) != LIFE_RUNNING)
        return explain_interruption(trim, err);
    if (!trim->stuck_bytes) {
        void *shared = mmap(NULL, sizeof(*trim->stuck_bytes), PROT_READ | PROT_WRITE,
                            MAP_SHARED | MAP_ANONYMOUS, -1, 0);

        if (shared == MAP_FAILED)
            return error_memory(err);
        trim->stuck_bytes = shared;
    }

    struct trim_task task = {trim->monitor->plan, monitor_pid(trim), trim->served != NULL,
                             trim->stuck_bytes};
    return job_start(&trim->job, &(struct job_task){&task, trim_job_work}, err);
}

static void begin(struct trim *trim)
{
    struct error err;

    trim->served = trim->waiting;
    trim->waiting = NULL;
    trim->is_interrupted = false;
    trim->resident_before_bytes = meter_resident_bytes(monitor_pid(trim));
    if (start_job(trim, &err) == STEP_FAILED)
        answer_served(trim, &err);
}

static void take_end(struct step_listener *listener, const struct error *err)
{
    struct trim *trim = CONTAINER_OF(listener, struct trim, listener);
    struct error interruption;

    if (trim->is_interrupted && explain_interruption(trim, &interruption))
        err = &interruption;
    answer_served(trim, err);
    trim->asked_cpu_ns = trim->is_interrupted ? 0 : meter_cpu_ns(monitor_pid(trim));
    if (trim->waiting)
        begin(trim);
}

static void await_idleness(struct trim *trim)
{
    trim->looked_cpu_ns = meter_cpu_ns(monitor_pid(trim));
    reactor_set_timer(trim->job.reactor, &trim->look, deadline_after(IDLE_MS));
}

static void look(struct timer *timer)
{
    struct trim *trim = CONTAINER_OF(timer, struct trim, look);
    uint64_t earlier_ns = trim->looked_cpu_ns;

    await_idleness(trim);
    if (trim->looked_cpu_ns - earlier_ns < IDLE_CPU_NS &&
        trim->looked_cpu_ns - trim->asked_cpu_ns >= WORK_CPU_NS && !trim->job.child.pid &&
        !clients_are_busy(trim->clients) && meter_resident_bytes(monitor_pid(trim)) > SMALL_BYTES)
        begin(trim);
}

void trim_init(struct trim *trim, const struct life *life, const struct monitor_process *monitor,
               const struct clients *clients)
{
    *trim = (struct trim){life, monitor, clients, .listener = {take_end}, .look = {look}};
    job_init(&trim->job, monitor->reactor, &trim->listener);
}

void trim_follow(struct trim *trim)
{
    if (life_phase(trim->life) == LIFE_RUNNING && !trim->monitor->plan->one_shot) {
        await_idleness(trim);
    } else {
        reactor_set_timer(trim->job.reactor, &trim->look, NEVER_NS);
        trim->is_interrupted = job_discard(&trim->job) == STEP_PENDING;
    }
}

int trim_request(struct trim *trim, int *answer_fd, struct error *err)
{
    enum life_phase phase = life_phase(trim->life);

    if (trim->monitor->plan->one_shot)
        return error_config(err, "a guest made for one command cannot be trimmed; make it with "
                                 "`thimble start`");
    if (phase == LIFE_PAUSED && trim->life->may_have_moved)
        return life_explain_undecided(trim->life, NULL, err);
    if (phase == LIFE_PAUSED)
        return error_busy(err, "guest %s is paused; resume it first", trim->life->name);
    if (phase == LIFE_ASLEEP) {
        answer(*answer_fd, 0, 0);
        close_fd(answer_fd);
        return 0;
    }

    struct trim_client *client = malloc(sizeof(*client));
    if (!client)
        return error_memory(err);
    *client = (struct trim_client){take_fd(answer_fd), trim->waiting};
    trim->waiting = client;
    if (!trim->job.child.pid)
        begin(trim);
    return 0;
}
