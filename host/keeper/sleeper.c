#include "host/keeper/sleeper.h"

#include "base/io.h"
#include "host/common/file_helpers.h"
#include "host/common/sleeper_files.h"
#include "host/keeper/json.h"
#include "host/keeper/kept_options.h"
#include "host/keeper/sleeper_disks.h"
#include "host/keeper/snapshot_job.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

/* The mark, until it is whole, and while a monitor is being started. */
#define MARK_DRAFT    SLEEPER_MARK ".draft"
#define MARK_ASIDE    SLEEPER_MARK ".aside"
#define OPTIONS_DRAFT SLEEPER_OPTIONS ".draft"
#define DEFAULTS_PATH SLEEPER_DIRECTORY "/" SNAPSHOT_DEFAULTS
#define VERSIONS_PATH SLEEPER_DIRECTORY "/versions"

struct preservation {
    const struct guest_plan *plan;
    const struct guest_facts *facts;
    const char *listing;
};

static int cannot_keep(struct error *err)
{
    error_set(err, ERROR_HOST, "%m");
    return blame_state_directory(err);
}

static int sync_path(const char *path)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);

    return fd < 0 ? -1 : fsync(fd);
}

/* Frees `frame`. */
static int write_frame(const char *path, struct wire_buffer *frame)
{
    AUTO_CLOSE int fd = create_empty(AT_FDCWD, path);
    int result = fd < 0 || frame->failed ? -1 : write_full(fd, frame->data, frame->length);

    wire_buffer_free(frame);
    return result;
}

static int copy_file(int from_fd, const char *path)
{
    AUTO_CLOSE int fd = create_empty(AT_FDCWD, path);

    return fd < 0 ? -1 : clone_file(from_fd, fd);
}

static int write_options(const struct guest_plan *plan, const struct frame *given, const char *path,
                         struct error *err)
{
    static const char *const left_out[] = {"secret",    "name",           "start_flags", "progress",
                                           "rootfs_fd", CONTROL_TASK_KEY, NULL};
    const struct text_list *secrets = &plan->settings.secrets;
    struct wire_buffer options = {0};

    options_copy_without(&options, given, left_out);
    wire_add_text(&options, "name", plan->name);
    for (size_t i = 0; i < secrets->count; i++)
        wire_add_cut_text(&options, "secret", secrets->items[i], strcspn(secrets->items[i], "="));
    return write_frame(path, &options) < 0 ? cannot_keep(err) : 0;
}

/* Rules that were narrowed must not come back after a crash, so this waits for one small file. */
int sleeper_keep_options(const struct guest_plan *plan, const struct frame *options,
                         struct error *err)
{
    if (access(SLEEPER_OPTIONS, F_OK) < 0)
        return 0;
    if (write_options(plan, options, OPTIONS_DRAFT, err) < 0)
        return -1;
    if (sync_path(OPTIONS_DRAFT) < 0 || rename(OPTIONS_DRAFT, SLEEPER_OPTIONS) < 0 ||
        sync_path(SLEEPER_DIRECTORY) < 0)
        return cannot_keep(err);
    return 0;
}

static int write_first_options(const struct guest_plan *plan, struct error *err)
{
    AUTO_FREE char *storage = NULL;
    struct frame options;

    if (frame_from_file(KEEPER_FD_SETTINGS, CONTROL_SETTINGS, &options, &storage, err) < 0)
        return -1;
    return write_options(plan, &options, SLEEPER_OPTIONS, err);
}

static int write_mark(const struct preservation *preservation, struct error *err)
{
    const struct guest_plan *plan = preservation->plan;
    uint64_t deadline_ns = preservation->facts->deadline_ns;
    struct wire_buffer mark = {0};

    control_begin(&mark, CONTROL_SLEEPER);
    wire_add_number(&mark, "format", SLEEPER_FORMAT);
    wire_add_text(&mark, "listing", preservation->listing);
    wire_add_number(&mark, "origin", plan->origin);
    wire_add_number(&mark, "started", (uint64_t)preservation->facts->started);
    if (deadline_ns != NEVER_NS)
        wire_add_number(&mark, "ends_ns", clock_ns(CLOCK_REALTIME) + deadline_ns - monotonic_ns());
    wire_add_number(&mark, "cpus", plan->cpus);
    wire_add_number(&mark, "memory_bytes", plan->memory_bytes);
    wire_add_number(&mark, "link", plan->link.kind);
    wire_add_text(&mark, "mac", plan->link.mac);
    settings_add_list(&mark, "address", &plan->link.addresses);
    if (sleeper_disks_save(&plan->disks, &mark, err) < 0) {
        wire_buffer_free(&mark);
        return -1;
    }
    return write_frame(MARK_DRAFT, &mark) < 0 ? cannot_keep(err) : 0;
}

static int publish(const char *mark, struct error *err)
{
    if (rename(mark, SLEEPER_MARK) < 0 || sync_path(SLEEPER_DIRECTORY) < 0 || sync_path(".") < 0 ||
        sync_path("..") < 0)
        return cannot_keep(err);
    return 0;
}

/* After a monitor that did not start, all but the mark is still in place. */
static int preserve(void *context, int channel_fd, struct error *err)
{
    const struct preservation *preservation = context;
    const struct guest_plan *plan = preservation->plan;
    AUTO_CLOSE int fd = open_directory(AT_FDCWD, SLEEPER_DIRECTORY);

    (void)channel_fd;
    if (access(MARK_ASIDE, F_OK) == 0)
        return publish(MARK_ASIDE, err);
    if (copy_file(plan->defaults_fd, DEFAULTS_PATH) < 0 ||
        (plan->shares.count > 0 && copy_file(plan->shares.versions_fd, VERSIONS_PATH) < 0))
        return cannot_keep(err);
    if (share_plan_save(&plan->shares, fd, err) < 0 || write_mark(preservation, err) < 0 ||
        snapshot_sync_files(fd, err) < 0)
        return -1;
    return publish(MARK_DRAFT, err);
}

enum step_result sleeper_preserve(struct sleeper *sleeper, struct job *job,
                                  const struct guest_facts *facts, json_t *listing,
                                  struct error *err)
{
    const struct guest_plan *plan = sleeper->plan;
    AUTO_FREE char *text = json_take_text(listing);
    struct preservation preservation = {plan, facts, text};
    struct job_task task = {&preservation, preserve, .fds = {plan->defaults_fd}, 1};

    if (access(SLEEPER_MARK, F_OK) == 0)
        return STEP_DONE;
    if (!text)
        return error_memory(err);
    /* Not in the job, whose copy of the options could be out of date before it is written. */
    if (access(MARK_ASIDE, F_OK) < 0 && write_first_options(plan, err) < 0)
        return STEP_FAILED;
    if (plan->shares.count > 0) {
        task.fds[task.fd_count++] = plan->shares.channel_fd;
        task.fds[task.fd_count++] = plan->shares.versions_fd;
    }
    for (size_t i = 0; i < plan->disks.count; i++)
        task.fds[task.fd_count++] = plan->disks.items[i].fd;
    return job_start(job, &task, err);
}

/* The guest keeps the addresses that its first keeper chose. */
static int plan_link(struct sleeper *sleeper, struct error *err)
{
    struct link_plan *link = &sleeper->plan->link;
    const struct frame *mark = &sleeper->mark;
    const char *address = NULL;

    if (link_plan_make(link, &sleeper->plan->settings,
                       (enum link_kind)frame_number(mark, "link", LINK_NONE), err) < 0)
        return -1;
    snprintf(link->mac, sizeof(link->mac), "%s", frame_text(mark, "mac") ?: "");
    for (size_t i = 0;
         i < ARRAY_SIZE(link->address_texts) && (address = frame_next(mark, "address", address));
         i++)
        snprintf(link->address_texts[i], sizeof(link->address_texts[i]), "%s", address);
    sleeper->has_link = true;
    return 0;
}

static int start_shares(struct sleeper *sleeper, struct error *err)
{
    struct share_plan *shares = &sleeper->plan->shares;
    AUTO_CLOSE int directory_fd = open_directory(AT_FDCWD, SLEEPER_DIRECTORY);
    AUTO_CLOSE int versions_fd = open(VERSIONS_PATH, O_RDONLY | O_CLOEXEC);
    char chunk[16 * KIB];

    if (share_process_start(sleeper->shares, directory_fd, err) < 0) {
        for (; shares->count > 0; shares->count--) {
            close_fd(&shares->items[shares->count - 1].fd);
            free(shares->items[shares->count - 1].guest_path);
        }
        return -1;
    }
    for (ssize_t length;
         shares->count > 0 && (length = read_full(versions_fd, chunk, sizeof(chunk))) > 0;)
        write_full(shares->versions_fd, chunk, (size_t)length);
    return 0;
}

/* What fails is tried again at the next call, so the user can mend the cause and wake the guest. */
static int equip(struct sleeper *sleeper, bool only_stops, struct error *err)
{
    struct guest_plan *plan = sleeper->plan;

    if ((plan->disks.count == 0 && sleeper_disks_open(&plan->disks, &sleeper->mark, err) < 0) ||
        (!sleeper->has_link && plan_link(sleeper, err) < 0) ||
        (plan->shares.count == 0 && start_shares(sleeper, err) < 0))
        return -1;
    if (only_stops)
        return 0;
    if ((sleeper->forwards->count == 0 &&
         forwards_open(sleeper->forwards, &plan->settings, err) < 0) ||
        sleeper_check_secrets(sleeper, err) < 0)
        return -1;
    return egress_process_runs(sleeper->egress) ? 0 : egress_process_start(sleeper->egress, err);
}

int sleeper_revive(struct sleeper *sleeper, struct guest_facts *facts, struct error *err)
{
    struct guest_plan *plan = sleeper->plan;
    struct frame *mark = &sleeper->mark;
    struct error later;

    if (sleeper_read_file(AT_FDCWD, SLEEPER_MARK, CONTROL_SLEEPER, mark, &sleeper->mark_storage,
                          err) < 0 ||
        (plan->defaults_fd = open_regular(AT_FDCWD, DEFAULTS_PATH, err)) < 0)
        return -1;
    if (frame_number(mark, "format", 0) != SLEEPER_FORMAT)
        return error_config(err, "a later release of Thimble put it to sleep; use that one");

    uint64_t left_ns = sleeper_time_left_ns(mark);
    facts->started = (time_t)frame_number(mark, "started", 0);
    facts->deadline_ns = left_ns == NEVER_NS ? NEVER_NS : monotonic_ns() + left_ns;
    plan->origin = (enum guest_origin)min_u64(frame_number(mark, "origin", 0), ORIGIN_MIGRATION);
    plan->cpus = frame_number(mark, "cpus", 0);
    plan->memory_bytes = frame_number(mark, "memory_bytes", 0);

    sleeper->lacks_secrets = plan->settings.secrets.count > 0;
    if (sleeper->lacks_secrets)
        stamp(AT_FDCWD, SLEEPER_LACKS_SECRETS);
    equip(sleeper, false, &later);
    return 0;
}

int sleeper_check_secrets(const struct sleeper *sleeper, struct error *err)
{
    if (!sleeper->lacks_secrets)
        return 0;

    const char *first = sleeper->plan->settings.secrets.items[0];
    return error_config(err, SLEEPER_SECRET_ADVICE, (int)strcspn(first, "@"), first);
}

int sleeper_take_secrets(struct sleeper *sleeper, int fd, struct error *err)
{
    struct text_list *secrets = &sleeper->plan->settings.secrets;
    struct wire_buffer options = {0};
    AUTO_FREE char *storage = NULL;
    const char *secret = NULL;
    struct frame given;

    if (!sleeper->lacks_secrets)
        return 0;
    if (frame_from_file(fd, CONTROL_SETTINGS, &given, &storage, err) < 0 ||
        kept_options_copy(&options, (const char *[]){"secret", NULL}, err) < 0)
        return -1;
    wire_add_bytes(&options, given.payload, given.length);
    if (kept_options_replace(&options, err) < 0)
        return -1;
    for (size_t i = 0; i < secrets->count && (secret = frame_next(&given, "secret", secret)); i++)
        secrets->items[i] = secret;
    sleeper->secrets_storage = storage;
    storage = NULL;
    sleeper->lacks_secrets = false;
    unlink(SLEEPER_LACKS_SECRETS);
    return 0;
}

static int sync_withdrawal(void *context, int channel_fd, struct error *err)
{
    (void)context;
    (void)channel_fd;
    return sync_path(SLEEPER_DIRECTORY) < 0 ? cannot_keep(err) : 0;
}

/* After a crash, the guest's old memory must not meet disks that it has written since. */
enum step_result sleeper_rouse(struct sleeper *sleeper, struct job *job, bool only_stops,
                               struct error *err)
{
    const struct disks *disks = &sleeper->plan->disks;

    if (sleeper->mark_storage && equip(sleeper, only_stops, err) < 0)
        return STEP_FAILED;
    free(sleeper->mark_storage);
    sleeper->mark_storage = NULL;
    if (rename(SLEEPER_MARK, MARK_ASIDE) < 0)
        return errno == ENOENT ? STEP_DONE : cannot_keep(err);
    for (size_t i = 0; i < disks->count; i++) {
        if (!disks->items[i].read_only)
            return job_start(job, &(struct job_task){.work = sync_withdrawal}, err);
    }
    return STEP_DONE;
}
