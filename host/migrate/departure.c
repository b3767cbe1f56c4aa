#include "host/migrate/departure.h"

#include "host/common/file_helpers.h"
#include "host/keeper/guest_files.h"
#include "host/keeper/snapshot_job.h"
#include "host/migrate/known_images.h"
#include "host/migrate/rounds_sender.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

/* The receiver may be syncing or checking a large disk. */
#define IDLE_MS       600000
#define LAST_WORDS_MS 1000

/* The monitor answers nothing else while it works on so much. */
#define MIRROR_STEP_BYTES (32 * MIB)
#define MIRROR_DIRECTORY  MONITOR_DIRECTORY "/" MONITOR_SNAPSHOT

/* The client has sent these ahead on its socket, so the keeper never holds them. */
static int take_descriptors(int client_fd, struct rounds_sender *sender, struct error *err)
{
    struct control_message message;

    if (control_receive(client_fd, &message, MSG_DONTWAIT) <= 0 || message.fds[1] < 0)
        return error_config(err, "no stream came with the request");
    sender->stream->in_fd = message.fds[0];
    sender->stream->out_fd = message.fds[1];
    if (control_receive(client_fd, &message, MSG_DONTWAIT) > 0)
        sender->progress_fd = message.fds[0];
    return 0;
}

static uint64_t allocated_bytes(const struct guest_disk *disk)
{
    struct stat info;

    if (fstat(disk->fd, &info) < 0 || !S_ISREG(info.st_mode))
        return disk->size_bytes;
    return min_u64((uint64_t)info.st_blocks * S_BLKSIZE, disk->size_bytes);
}

static int describe_targets(const struct disks *disks, uint64_t used_bytes,
                            struct wire_buffer *fields, struct error *err)
{
    uint64_t kept = 0;

    wire_add_number(fields, "used", used_bytes);
    for (size_t i = 0; i < disks->count; i++) {
        const struct guest_disk *disk = &disks->items[i];
        char digest[OFFER_HEX_DIGITS + 1] = "";

        if (disk->read_only && image_digest(disk->fd, digest, err) < 0)
            return -1;
        wire_add_number(fields, "used", allocated_bytes(disk));
        wire_add_text(fields, "digest", digest);
        kept |= disk->persistent ? BIT(i) : 0;
    }
    wire_add_number(fields, "kept", kept);
    return 0;
}

/* Of the options only the names are told: a value may be a secret, or a path of this host. */
static int describe_options(const struct departure *departure, struct wire_buffer *fields,
                            struct error *err)
{
    const struct thimble_option *option;
    AUTO_FREE char *storage = NULL;
    uint64_t now_ns = monotonic_ns();
    struct frame given;

    if (frame_from_file(KEEPER_FD_SETTINGS, CONTROL_SETTINGS, &given, &storage, err) < 0)
        return -1;
    for (size_t i = 0; (option = thimble_config_option(i)); i++)
        wire_add_text(fields, "had", frame_text(&given, option->name) ? option->name : NULL);
    wire_add_text(fields, "seed", frame_text(&given, CONTROL_SEED_KEY));
    if (departure->deadline_ns != NEVER_NS)
        wire_add_number(fields, "time_left",
                        (max_u64(departure->deadline_ns, now_ns) - now_ns) / NS_PER_MS + 1);
    return 0;
}

static struct offer_part copy_part(const void *bytes, size_t length)
{
    char *copy = malloc(length + 1);

    return (struct offer_part){copy ? memcpy(copy, bytes, length) : NULL, length};
}

static int make_fields(const struct departure *departure, uint64_t used_bytes, struct offer *offer,
                       struct error *err)
{
    struct wire_buffer fields = {0};

    wire_begin(&fields, FRAME_OK);
    wire_add_text(&fields, "release", THIMBLE_VERSION);

    bool failed = describe_targets(&departure->plan->disks, used_bytes, &fields, err) < 0 ||
                  describe_options(departure, &fields, err) < 0;
    if (!fields.failed)
        offer->fields = copy_part(fields.data + sizeof(struct frame_header),
                                  fields.length - sizeof(struct frame_header));
    wire_buffer_free(&fields);
    return failed ? -1 : 0;
}

static int make_offer(const struct departure *departure, struct page_set *used, struct offer *offer,
                      struct error *err)
{
    const struct guest_plan *plan = departure->plan;
    struct manifest manifest = {false, plan->cpus, plan->memory_bytes, plan->link.kind,
                                plan->disks};
    AUTO_FREE char *storage = NULL;
    struct frame defaults;

    if (page_set_open(used, plan->memory_bytes, err) < 0 || memory_list_used(used, err) < 0 ||
        make_fields(departure, used->bytes, offer, err) < 0 ||
        frame_from_file(plan->defaults_fd, CONTROL_DEFAULTS, &defaults, &storage, err) < 0)
        return -1;
    offer->defaults = copy_part(defaults.payload, defaults.length);
    offer->manifest_text.bytes = manifest_format(&manifest);
    if (!offer->fields.bytes || !offer->defaults.bytes || !offer->manifest_text.bytes)
        return error_memory(err);
    offer->manifest_text.length = strlen(offer->manifest_text.bytes);
    return sender_pause(&offer->state, err) < 0 ? -1 : sender_resume(err);
}

/* A receiver that refuses may stop reading first, and its reason is the better one. */
static int hear_last_words(struct migration_stream *stream, struct error *err)
{
    struct migration_message message;
    struct error reason;

    stream->idle_ms = LAST_WORDS_MS;
    if (!stream->was_refused && stream_receive(stream, &message, &reason) < 0 &&
        stream->was_refused)
        *err = reason;
    return -1;
}

/* There is no time limit yet, since the command may be asking for a password. */
static int negotiate(const struct departure *departure, struct rounds_sender *sender,
                     struct error *err)
{
    const struct disks *disks = &departure->plan->disks;
    struct migration_stream *stream = sender->stream;
    AUTO_OFFER struct offer offer = {0};
    struct migration_message answer;

    if (stream_receive_opening(stream, err) < 0 ||
        make_offer(departure, &sender->pending, &offer, err) < 0)
        return -1;
    if (offer_send(stream, &offer, err) < 0)
        return hear_last_words(stream, err);
    if (stream_expect(stream, MESSAGE_ACCEPT, &answer, err) < 0)
        return -1;
    for (size_t i = 0; i < disks->count; i++) {
        if (disks->items[i].read_only && (answer.offset & BIT(i)))
            sender->skipped |= BIT(i);
        else
            sender->disk_bytes_left += allocated_bytes(&disks->items[i]);
    }
    stream->idle_ms = IDLE_MS;
    return 0;
}

/* From here on a cancellation would only leave the outcome open, so none is heeded. */
static int hand_over(struct migration_stream *stream, struct error *err)
{
    uint64_t before_bytes = stream->sent_bytes;

    stream->cancel_fd = -1;
    if (stream_tell(stream, MESSAGE_GO, err) == 0 &&
        stream_expect(stream, MESSAGE_RUNNING, NULL, err) == 0)
        return 0;
    err->kind =
        stream->was_refused || stream->sent_bytes == before_bytes ? ERROR_CONFIG : ERROR_HOST;
    return -1;
}

static void report(int client_fd, uint64_t pause_ns, const struct rounds_sender *sender)
{
    struct wire_buffer figures = {0};

    control_begin(&figures, CONTROL_MIGRATION_FIGURES);
    wire_add_number(&figures, "pause_ns", pause_ns);
    if (sender) {
        wire_add_number(&figures, "rounds", sender->convergence.rounds + 1);
        wire_add_number(&figures, "sent_bytes", sender->stream->sent_bytes);
        wire_add_number(&figures, "slow_percent", sender->convergence.slow_percent);
    }
    control_send(client_fd, &figures, NULL, 0, MSG_DONTWAIT);
}

void departure_report_pause(int client_fd, uint64_t pause_ns)
{
    report(client_fd, pause_ns, NULL);
}

/* Makes the memory file in the monitor's snapshot equal to the guest's memory. */
static int mirror_memory(struct rounds_sender *sender, struct error *err)
{
    struct page_set *used = &sender->pending;
    struct memory_ranges ranges;

    if (memory_list_used(used, err) < 0)
        return -1;
    while (used->bytes > 0) {
        page_set_take(used, BLOCK_BYTES, MIRROR_STEP_BYTES, &ranges);
        if (memory_ask("Mirror", MONITOR_SNAPSHOT "/" SNAPSHOT_MEMORY, &ranges, err) < 0 ||
            stream_check_cancel(sender->stream, err) < 0)
            return -1;
    }
    return 0;
}

/* Most of the memory is written while the guest runs, so its pause need only compare that. */
static int save_for_restore(struct rounds_sender *sender, int channel_fd, struct error *err)
{
    AUTO_CLOSE int directory_fd =
        mkdir(MIRROR_DIRECTORY, 0700) < 0 ? -1 : open_directory(AT_FDCWD, MIRROR_DIRECTORY);
    AUTO_CLOSE int fd =
        openat(directory_fd, SNAPSHOT_MEMORY, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    if (fd < 0 || ftruncate(fd, (off_t)sender->plan->memory_bytes) < 0) {
        error_set(err, ERROR_HOST, "cannot make a file for the guest's memory: %m");
        return blame_state_directory(err);
    }
    if (mirror_memory(sender, err) < 0 || job_checkpoint(channel_fd, err) < 0 ||
        memory_ask("SaveState", MONITOR_SNAPSHOT "/" SNAPSHOT_STATE, NULL, err) < 0 ||
        mirror_memory(sender, err) < 0 || snapshot_keep_for_restore(err) < 0)
        return -1;
    return job_checkpoint(channel_fd, err);
}

static int send_guest(const struct departure *departure, struct rounds_sender *sender,
                      int channel_fd, struct error *err)
{
    if (take_descriptors(departure->client_fd, sender, err) < 0 ||
        negotiate(departure, sender, err) < 0 || job_checkpoint(channel_fd, err) < 0 ||
        (!departure->tracks_writes && save_for_restore(sender, channel_fd, err) < 0))
        return -1;
    if (sender_run_rounds(sender, err) < 0)
        return hear_last_words(sender->stream, err);
    if (stream_expect(sender->stream, MESSAGE_READY, NULL, err) < 0 ||
        job_checkpoint(channel_fd, err) < 0 || hand_over(sender->stream, err) < 0)
        return -1;
    report(departure->client_fd, monotonic_ns() - sender->pause_began_ns, sender);
    return 0;
}

static int depart(void *context, int channel_fd, struct error *err)
{
    const struct departure *departure = context;
    AUTO_STREAM struct migration_stream stream = {-1, -1, "receiver", 0, departure->client_fd};
    struct rounds_sender sender = {departure->plan, &stream, -1};

    int result = send_guest(departure, &sender, channel_fd, err);
    sender_end_progress(&sender);
    return result;
}

static int prepare(void *context, struct error *err)
{
    (void)context;
    (void)err;
    remove_tree(AT_FDCWD, MIRROR_DIRECTORY);
    return 0;
}

/* What is in ASLEEP_DIRECTORY stays, since the guest may have to wake from it. */
static void clean_up(void *context, bool succeeded)
{
    (void)context;
    if (!succeeded)
        remove_tree(AT_FDCWD, MIRROR_DIRECTORY);
}

enum step_result departure_start(struct job *job, struct departure *departure, struct error *err)
{
    const struct guest_plan *plan = departure->plan;
    struct job_task task = {departure,
                            depart,
                            prepare,
                            clean_up,
                            {departure->client_fd, plan->defaults_fd, KEEPER_FD_SETTINGS},
                            3};

    for (size_t i = 0; i < plan->disks.count; i++)
        task.fds[task.fd_count++] = plan->disks.items[i].fd;
    return job_start(job, &task, err);
}
