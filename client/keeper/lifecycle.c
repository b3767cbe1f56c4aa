#include "client/keeper/lifecycle.h"

#include "client/common/files.h"
#include "client/common/registry.h"
#include "client/keeper/agent.h"
#include "client/keeper/api.h"
#include "client/keeper/clone.h"
#include "client/keeper/forward.h"
#include "client/keeper/snapshot.h"
#include "client/keeper/storage.h"

#include <fcntl.h>
#include <sys/stat.h>

#define DEFAULT_MEMORY_BYTES (128 * MIB)
#define ASLEEP_DIRECTORY     "asleep"

/* The guest's options override the image's or the snapshot's, which are in `inherited`. */
static int settle_defaults(struct keeper *keeper, const struct wire_buffer *inherited,
                           struct error *err)
{
    const struct settings *settings = &keeper->settings;
    struct wire_buffer defaults = {.failed = inherited->failed};

    /* Of a single value the first counts, and of a variable the last. */
    control_begin(&defaults, CONTROL_DEFAULTS);
    wire_add_text(&defaults, "user", settings->user);
    wire_add_text(&defaults, "workdir", settings->workdir);
    if (!inherited->failed)
        wire_add_bytes(&defaults, inherited->data + sizeof(struct frame_header),
                       inherited->length - sizeof(struct frame_header));
    for (size_t i = 0; i < settings->env.count; i++)
        wire_add_text(&defaults, "env", settings->env.items[i]);
    keeper->defaults_fd = frame_to_file(&defaults, err);
    wire_buffer_free(&defaults);
    return keeper->defaults_fd < 0 ? -1 : 0;
}

static int prepare_monitor(struct keeper *keeper, struct error *err)
{
    if (monitor_prepare(keeper, err) < 0 || forwards_listen_for_guest(keeper, err) < 0)
        return -1;
    return network_listen(&keeper->network, err);
}

static int launch_monitor(struct keeper *keeper, const char *restore, struct error *err)
{
    return monitor_spawn(keeper, restore, err) < 0 ? -1 : network_connect(keeper, err);
}

static void remove_monitor(struct keeper *keeper)
{
    close_fd(&keeper->spare_fd);
    close_fd(&keeper->written.memory_fd);
    monitor_remove(keeper);
    network_close(&keeper->network);
}

/* An import does not count against the lifetime. */
static void begin_lifetime(struct keeper *keeper)
{
    keeper->started = time(NULL);
    if (keeper->settings.timeout_ms)
        keeper->deadline_ns = deadline_after(keeper->settings.timeout_ms);
}

static int boot(struct keeper *keeper, struct wire_buffer *inherited, struct error *err)
{
    const struct settings *settings = &keeper->settings;
    uint64_t memory_bytes = settings->memory_bytes ? settings->memory_bytes : DEFAULT_MEMORY_BYTES;

    keeper->cpus = settings->cpus ? settings->cpus : 1;
    keeper->memory_bytes = align_up(memory_bytes, (uint64_t)getpagesize());
    if (network_plan(keeper, network_kind_of(settings), err) < 0 ||
        storage_prepare(keeper, inherited, err) < 0 || prepare_monitor(keeper, err) < 0)
        return -1;

    AUTO_CLOSE int listener_fd = monitor_listen(PROTOCOL_PORT, err);
    begin_lifetime(keeper);
    if (listener_fd < 0 || launch_monitor(keeper, NULL, err) < 0)
        return -1;
    return agent_set_up(keeper, listener_fd, err);
}

static int start_clone(struct keeper *keeper, struct wire_buffer *inherited, struct error *err)
{
    AUTO_CLOSE int directory_fd = clone_prepare(keeper, inherited, err);

    begin_lifetime(keeper);
    if (directory_fd < 0)
        return -1;
    written_open(keeper, directory_fd);
    if (prepare_monitor(keeper, err) < 0 ||
        launch_monitor(keeper, keeper->settings.from, err) < 0 ||
        clone_check_unchanged(keeper, directory_fd, err) < 0 ||
        agent_refresh(keeper, true, err) < 0)
        return -1;
    written_note_start(keeper);
    return 0;
}

int guest_start(struct keeper *keeper, struct error *err)
{
    struct wire_buffer inherited = {0};

    if (keeper->one_shot && keeper->settings.idle_sleep_ms)
        return error_config(err, "a guest made for one command cannot sleep; leave out "
                                 "--idle-sleep, or use `thimble start`");
    if (forwards_open(keeper, err) < 0)
        return -1;

    control_begin(&inherited, CONTROL_DEFAULTS);
    int result = (keeper->settings.from ? start_clone : boot)(keeper, &inherited, err);
    if (result == 0 && disks_any_persistent(&keeper->disks) &&
        mknod(REGISTRY_KEEPS_WRITES, S_IFREG | 0600, 0) < 0)
        result = (error_host(err, "%m"), blame_state_directory(err));
    if (result == 0)
        result = settle_defaults(keeper, &inherited, err);
    wire_buffer_free(&inherited);
    keeper->idle_since_ns = monotonic_ns();
    return result;
}

int guest_pause(struct keeper *keeper, struct error *err)
{
    if (keeper->state == GUEST_ASLEEP)
        return error_busy(err, "guest %s is asleep; wake it first", keeper->name);
    if (keeper->state == GUEST_RUNNING && api_set_paused(keeper, true, err) < 0)
        return -1;
    keeper->state = GUEST_PAUSED;
    return 0;
}

int guest_resume(struct keeper *keeper, struct error *err)
{
    if (keeper->state != GUEST_PAUSED)
        return guest_wake(keeper, err);
    if (api_set_paused(keeper, false, err) < 0)
        return -1;
    keeper->state = GUEST_RUNNING;
    keeper->idle_since_ns = monotonic_ns();
    return 0;
}

static int save_for_sleep(struct keeper *keeper, struct error *err)
{
    AUTO_CLOSE int directory_fd = -1;

    if (mkdir(ASLEEP_DIRECTORY, 0700) < 0 ||
        (directory_fd = open_directory(AT_FDCWD, ASLEEP_DIRECTORY)) < 0)
        return error_host(err, "cannot write to the state directory: %m");
    keeper->has_diff_base = false;
    if (snapshot_save_memory(keeper, directory_fd, err) < 0)
        return -1;

    /* The host's page cache would otherwise go on holding the guest's memory. */
    AUTO_CLOSE int memory_fd = open_regular(directory_fd, SNAPSHOT_MEMORY, err);
    if (memory_fd < 0 || fdatasync(memory_fd) < 0)
        return error_host(err, "cannot write the guest's memory: %m");
    posix_fadvise(memory_fd, 0, 0, POSIX_FADV_DONTNEED);
    return 0;
}

/* Its saved memory holds a view of the disks, which another guest's writes would falsify. */
static int guard_disks(struct keeper *keeper, struct error *err)
{
    if (disks_set_locked(&keeper->disks, true, err) == 0)
        return 0;
    keeper->set_up = false;
    keeper_end(keeper, THIMBLE_END_ERROR, "%s", err->message);
    return -1;
}

int guest_sleep(struct keeper *keeper, struct error *err)
{
    bool was_running = keeper->state == GUEST_RUNNING;
    struct error failure;

    if (keeper->state == GUEST_ASLEEP)
        return 0;
    /* Saved memory does not outlast the host, so a disk's writes must not wait there. */
    if (was_running && disks_any_persistent(&keeper->disks))
        agent_write_out(keeper, false, &failure);
    if (guest_pause(keeper, err) < 0)
        return -1;
    if (save_for_sleep(keeper, err) < 0) {
        remove_tree(AT_FDCWD, ASLEEP_DIRECTORY);
        if (was_running)
            guest_resume(keeper, &failure);
        return error_prefix(err, "guest %s stays awake", keeper->name);
    }
    remove_monitor(keeper);
    keeper->state = GUEST_ASLEEP;
    record_event(&keeper->record, "sleep", NULL);
    return guard_disks(keeper, err);
}

int guest_wake(struct keeper *keeper, struct error *err)
{
    struct error failure;

    if (keeper->state != GUEST_ASLEEP)
        return 0;
    disks_set_locked(&keeper->disks, false, err);
    if (prepare_monitor(keeper, err) < 0 ||
        monitor_spawn(keeper, "../" ASLEEP_DIRECTORY, err) < 0) {
        remove_monitor(keeper);
        guard_disks(keeper, &failure);
        return error_prefix(err, "guest %s stays asleep", keeper->name);
    }

    /* The guest has run, and may have changed its disks: there is no way back. */
    keeper->state = GUEST_RUNNING;
    remove_tree(AT_FDCWD, ASLEEP_DIRECTORY);
    if (network_connect(keeper, err) < 0 || agent_refresh(keeper, false, err) < 0) {
        keeper_end(keeper, THIMBLE_END_ERROR, "the guest did not wake: %s", err->message);
        return -1;
    }
    keeper->idle_since_ns = monotonic_ns();
    record_event(&keeper->record, "wake", NULL);
    return 0;
}

void guest_finish(struct keeper *keeper)
{
    bool keeps_writes = disks_any_persistent(&keeper->disks);
    struct error ignored;

    keeper->finishing = true;
    keeper->finish_deadline_ns = deadline_after(WRITE_OUT_TIMEOUT_MS);
    /* A pause that the end cut short may have taken hold. Resuming twice is harmless. */
    if (keeper->state == GUEST_RUNNING && !keeper->one_shot)
        keeper->state = GUEST_PAUSED;
    bool unwritten =
        keeps_writes && keeper->set_up && !keeper->monitor.end.reason &&
        (guest_resume(keeper, &ignored) < 0 || agent_write_out(keeper, true, &ignored) < 0);
    if (keeps_writes || keeper->settings.events)
        monitor_stop(keeper);
    if (unwritten && !keeper->loss.message[0])
        error_guest(&keeper->loss,
                    "guest %s ended without writing out its disks, so its last writes may be "
                    "lost: %.800s",
                    keeper->name, ignored.message);
    if (keeper->loss.message[0] &&
        (keeper->end.reason == THIMBLE_END_STOPPED || keeper->end.reason == THIMBLE_END_POWEROFF)) {
        keeper->end.reason = 0;
        keeper_end(keeper, THIMBLE_END_ERROR, "%s", keeper->loss.message);
    }
    remove_monitor(keeper);
    disks_set_locked(&keeper->disks, false, &ignored);
}
