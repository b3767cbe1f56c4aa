#include "host/migrate/arrival.h"

#include "base/io.h"
#include "host/common/file_helpers.h"
#include "host/common/keeper_protocol.h"
#include "host/keeper/clone.h"
#include "host/keeper/guest_files.h"
#include "host/keeper/kept_options.h"
#include "host/keeper/snapshot_job.h"
#include "host/migrate/arrival_files.h"
#include "host/migrate/known_images.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define OFFER_PATH INCOMING_DIRECTORY "/offer"
/* The sender may be reading a large disk, or moving its guest to a new monitor. */
#define IDLE_MS 600000
/* Longer than the sender waits for READY. */
#define GO_MS 60000
/* The keeper's own few bytes always fit in the stream's buffers, so it need not wait. */
#define KEEPERS_IDLE_MS 1

static struct migration_stream stream_of(const struct arrival *arrival, uint32_t idle_ms)
{
    return (struct migration_stream){arrival->in_fd, arrival->out_fd, "sender", idle_ms, -1};
}

int arrival_open(struct arrival *arrival, struct guest_plan *plan, struct error *err)
{
    AUTO_CLOSE int null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);

    *arrival = (struct arrival){plan, fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, KEEPER_FD_COUNT),
                                fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, KEEPER_FD_COUNT)};
    if (arrival->in_fd < 0 || arrival->out_fd < 0 || dup2(null_fd, STDIN_FILENO) < 0 ||
        dup2(null_fd, STDOUT_FILENO) < 0)
        return error_host(err, "cannot take the stream: %m");

    AUTO_STREAM struct migration_stream stream = stream_of(arrival, KEEPERS_IDLE_MS);
    arrival->may_refuse = stream_send_opening(&stream, err) == 0;
    return arrival->may_refuse ? 0 : -1;
}

static int cannot_prepare(struct error *err)
{
    error_set(err, ERROR_HOST, "%m");
    return blame_state_directory(err);
}

static int take_offer(void *context, int channel_fd, struct error *err)
{
    const struct arrival *arrival = context;
    AUTO_STREAM struct migration_stream stream = stream_of(arrival, IDLE_MS);
    AUTO_OFFER struct offer offer = {0};

    (void)channel_fd;
    if (offer_receive(&stream, &offer, err) < 0)
        return -1;
    if (mkdir(INCOMING_DIRECTORY, 0700) < 0)
        return cannot_prepare(err);

    AUTO_CLOSE int fd = create_empty(AT_FDCWD, OFFER_PATH);
    AUTO_STREAM struct migration_stream copy = {-1, fd, "keeper", 0, -1};
    if (fd < 0 || offer_send(&copy, &offer, err) < 0)
        return cannot_prepare(err);
    return arrival_find_images(&offer, &arrival->plan->settings, err);
}

static enum step_result start_job(struct arrival *arrival, struct job *job, struct job_task task,
                                  struct error *err)
{
    task.context = arrival;
    task.fds[task.fd_count++] = arrival->in_fd;
    task.fds[task.fd_count++] = arrival->out_fd;
    return job_start(job, &task, err);
}

enum step_result arrival_await_offer(struct arrival *arrival, struct job *job, struct error *err)
{
    return start_job(arrival, job, (struct job_task){.work = take_offer}, err);
}

static int make_snapshot(struct arrival *arrival, struct error *err)
{
    const struct offer *offer = &arrival->offer;
    struct intake *intake = &arrival->intake;

    intake->offer = offer;
    intake->state_fd = create_empty(AT_FDCWD, INCOMING_DIRECTORY "/" SNAPSHOT_STATE);
    intake->fds[TARGET_MEMORY] = create_empty(AT_FDCWD, INCOMING_DIRECTORY "/" SNAPSHOT_MEMORY);
    if (intake->state_fd < 0 || intake->fds[TARGET_MEMORY] < 0 ||
        write_full(intake->state_fd, offer->state.bytes, offer->state.length) < 0 ||
        ftruncate(intake->fds[TARGET_MEMORY], (off_t)offer->manifest.memory_bytes) < 0)
        return cannot_prepare(err);
    return 0;
}

static bool has_value(const struct frame *frame, const char *key, const char *wanted)
{
    for (const char *text = NULL; (text = frame_next(frame, key, text));) {
        if (strcmp(text, wanted) == 0)
            return true;
    }
    return false;
}

static void warn_of_lost_options(const struct offer *offer, const struct frame *given,
                                 struct wire_buffer *warnings)
{
    static const char *const names[] = {"volume",  "hide",  "protect", "net",
                                        "allow",   "deny",  "secret",  "forward",
                                        "publish", "label", "cgroup",  "idle-sleep"};
    struct frame fields = offer_fields(offer);
    char list[THIMBLE_MESSAGE_BYTES / 4] = "", warning[THIMBLE_MESSAGE_BYTES];

    for (size_t i = 0, length = 0; i < ARRAY_SIZE(names); i++) {
        if (has_value(&fields, "had", names[i]) && !frame_text(given, names[i]))
            length += (size_t)snprintf(list + length, sizeof(list) - length, "%s--%s",
                                       length ? ", " : "", names[i]);
    }
    snprintf(warning, sizeof(warning),
             "the guest had %s on its old host, and has here only what `thimble receive` was given",
             list);
    wire_add_text(warnings, "warning", list[0] ? warning : NULL);
}

/* Neither the time that is left nor the seed grants the guest anything. */
static int adopt_options(struct arrival *arrival, struct wire_buffer *warnings, struct error *err)
{
    const struct offer *offer = &arrival->offer;
    struct settings *settings = &arrival->plan->settings;
    struct wire_buffer options = {0};
    AUTO_FREE char *storage = NULL;
    struct frame given;

    if (frame_from_file(KEEPER_FD_SETTINGS, CONTROL_SETTINGS, &given, &storage, err) < 0)
        return -1;
    warn_of_lost_options(offer, &given, warnings);
    settings->timeout_ms = settings->timeout_ms ? settings->timeout_ms : offer->time_left_ms;
    if (kept_options_copy(&options, NULL, err) < 0)
        return -1;
    wire_add_text(&options, CONTROL_SEED_KEY, offer->seed);
    return kept_options_replace(&options, err);
}

int arrival_plan(struct arrival *arrival, struct wire_buffer *defaults,
                 struct wire_buffer *warnings, struct error *err)
{
    AUTO_CLOSE int fd = open_regular(AT_FDCWD, OFFER_PATH, err);
    AUTO_STREAM struct migration_stream copy = {fd, -1, "sender", 0, -1};
    struct offer *offer = &arrival->offer;

    if (fd < 0 || offer_receive(&copy, offer, err) < 0)
        return -1;
    if (clone_plan_machine(arrival->plan, &offer->manifest, warnings, err) < 0)
        return error_prefix(err, "the guest that is coming");
    if (make_snapshot(arrival, err) < 0 || arrival_add_disks(arrival, warnings, err) < 0 ||
        arrival_check_room(arrival, err) < 0)
        return -1;
    wire_add_bytes(defaults, offer->defaults.bytes, offer->defaults.length);
    return adopt_options(arrival, warnings, err);
}

static int take_guest(void *context, int channel_fd, struct error *err)
{
    const struct arrival *arrival = context;
    AUTO_STREAM struct migration_stream stream = stream_of(arrival, IDLE_MS);

    if (intake_run(&stream, &arrival->intake, err) < 0 || job_checkpoint(channel_fd, err) < 0)
        return -1;
    stream.idle_ms = GO_MS;
    if (stream_tell(&stream, MESSAGE_READY, err) < 0)
        return -1;
    return stream_expect(&stream, MESSAGE_GO, NULL, err);
}

enum step_result arrival_take_in(struct arrival *arrival, struct job *job, struct error *err)
{
    struct job_task task = {.work = take_guest, .fds = {arrival->intake.state_fd}, 1};

    for (size_t target = 0; target <= arrival->plan->disks.count; target++) {
        if (arrival->intake.fds[target] >= 0)
            task.fds[task.fd_count++] = arrival->intake.fds[target];
    }
    return start_job(arrival, job, task, err);
}

int arrival_commit(struct arrival *arrival, struct error *err)
{
    if (arrival_name_files(arrival, err) < 0)
        return -1;
    arrival->may_refuse = false;
    return 0;
}

/* If the sender does not hear this, it stays paused. */
static void say_last(struct arrival *arrival, struct migration_message message)
{
    AUTO_STREAM struct migration_stream stream = stream_of(arrival, KEEPERS_IDLE_MS);
    struct error ignored;

    if (stream_add(&stream, message, &ignored) == 0)
        stream_flush(&stream, &ignored);
    arrival->may_refuse = false;
    close_fd(&arrival->in_fd);
    close_fd(&arrival->out_fd);
}

/* The monitor has the memory mapped, so removing it frees nothing yet, and takes no time. */
void arrival_confirm(struct arrival *arrival)
{
    struct intake *intake = &arrival->intake;
    const int root_fd = intake->fds[1];

    say_last(arrival, (struct migration_message){MESSAGE_RUNNING});
    if (root_fd >= 0)
        known_images_add(root_fd, arrival->offer.digests[0]);
    for (size_t target = 0; target <= arrival->plan->disks.count; target++)
        close_fd(&intake->fds[target]);
    close_fd(&intake->state_fd);
    offer_free(&arrival->offer);
    remove_tree(AT_FDCWD, INCOMING_DIRECTORY);
}

void arrival_refuse(struct arrival *arrival, const struct error *reason)
{
    if (arrival->may_refuse)
        say_last(arrival, (struct migration_message){MESSAGE_REFUSAL, .payload = reason->message,
                                                     .length = strlen(reason->message)});
}
