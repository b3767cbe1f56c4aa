#include "host/image/tool/unpacker.h"

#include "host/common/keeper_protocol.h"
#include "host/common/spawn.h"
#include "host/image/tool/cpu.h"
#include "host/image/tool/draft.h"
#include "host/image/tool/scan.h"
#include "host/image/tool/unpack_child.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

/* Part of every fingerprint. Change it when the same source would give a different image. */
#define RECIPE "thimble image 3"
/* The steps in which file systems record time: the kernel's tick, or whole seconds. */
#define FINE_TIME_STEP_NS   (20 * NS_PER_MS)
#define COARSE_TIME_STEP_NS (2 * NS_PER_S)

/* A file changed twice within one step would keep its fingerprint. */
static bool has_settled(const struct timespec *last_change, uint64_t now_ns)
{
    uint64_t change_ns = (uint64_t)last_change->tv_sec * NS_PER_S + (uint64_t)last_change->tv_nsec;

    return change_ns + (last_change->tv_nsec ? FINE_TIME_STEP_NS : COARSE_TIME_STEP_NS) < now_ns;
}

/* The source's own identity is added here, so that no unpacker can pass for another source. */
static void take_fingerprint(struct unpacker *unpacker, const struct source *source,
                             const struct source_survey *survey, uint64_t start_ns)
{
    struct fingerprint fingerprint = {.last_change = survey->last_change};
    /* Hosts may share a home, and the CPU decides among an index's images. */
    const char *variant = cpu_variants[cpu_variant_count() - 1];

    digest_start(&fingerprint.digest);
    digest_add(&fingerprint.digest, RECIPE, sizeof(RECIPE));
    digest_add(&fingerprint.digest, variant, strlen(variant) + 1);
    if (source->tag)
        digest_add(&fingerprint.digest, source->tag, strlen(source->tag) + 1);
    fingerprint_add(&fingerprint, &source->status);
    digest_add(&fingerprint.digest, survey->tree_digest, sizeof(survey->tree_digest));
    if ((source->is_directory || S_ISREG(source->status.st_mode)) &&
        has_settled(&fingerprint.last_change, start_ns))
        digest_finish(&fingerprint.digest, unpacker->fingerprint);
}

/* Returns its wait status. */
static int end_child(struct unpacker *unpacker)
{
    int status = 0;

    if (unpacker->pid > 0) {
        kill(unpacker->pid, SIGKILL);
        TEMP_FAILURE_RETRY(waitpid(unpacker->pid, &status, 0));
    }
    unpacker->pid = 0;
    return status;
}

static int fail_as_gone(struct unpacker *unpacker, struct error *err)
{
    int status = end_child(unpacker);

    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL)
        return error_host(err, "the process that reads it was killed: did memory run out?");
    return error_host(err, "the process that reads it crashed (%s): please report this bug",
                      WIFSIGNALED(status) ? sigdescr_np(WTERMSIG(status)) : "it gave no reason");
}

static void note_missing_layer(struct unpacker *unpacker, const char *layer)
{
    size_t used = strlen(unpacker->missing_layers);

    snprintf(unpacker->missing_layers + used, sizeof(unpacker->missing_layers) - used, "%s%s",
             used > 0 ? " and " : "", layer);
}

static void show_position(struct progress *progress, const struct progress_position *position)
{
    char stage[sizeof(position->stage)];

    text_sanitize(stage, sizeof(stage), position->stage, strnlen(position->stage, sizeof(stage)));
    progress_begin(progress, position->total_bytes, "%s", stage);
    progress_advance(progress, position->done_bytes);
}

static int await_done(struct unpacker *unpacker, struct unpack_report *report, struct error *err)
{
    while (TEMP_FAILURE_RETRY(read(unpacker->channel_fd, report, sizeof(*report))) ==
           sizeof(*report)) {
        report->err.message[sizeof(report->err.message) - 1] = '\0';
        wire_make_printable(&report->err);
        if (report->kind == UNPACK_DONE)
            return 0;
        if (report->kind == UNPACK_WARNING)
            note_missing_layer(unpacker, report->err.message);
        else if (report->kind == UNPACK_PROGRESS)
            show_position(unpacker->progress, &report->position);
        else
            return error_config(err, "%s", report->err.message);
    }
    return fail_as_gone(unpacker, err);
}

static int start_child(struct unpacker *unpacker, struct source *source, bool is_strict,
                       struct error *err)
{
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return error_host(err, "cannot create a socket: %m");
    AUTO_CLOSE int its_fd = pair[1];
    unpacker->channel_fd = pair[0];
    signal(SIGCHLD, SIG_DFL); /* Or its process ID could be reused before it is killed. */
    unpacker->pid = fork_tied(SIGKILL);
    if (unpacker->pid != 0)
        return unpacker->pid < 0 ? spawn_failure("the process that reads it", err) : 0;
    unpack_child_run(source, its_fd, is_strict);
}

int unpacker_open(struct unpacker *unpacker, int fd, const char *name, const char *tag,
                  bool is_strict, struct progress *progress, struct error *err)
{
    uint64_t start_ns = clock_ns(CLOCK_REALTIME);
    struct unpack_report report;
    AUTO_SOURCE struct source source;

    *unpacker = (struct unpacker){.channel_fd = -1, .progress = progress};
    if (source_open(&source, fd, name, tag, progress, err) < 0 ||
        start_child(unpacker, &source, is_strict, err) < 0 ||
        await_done(unpacker, &report, err) < 0)
        return -1;
    unpacker->looks_ready = report.survey.looks_ready != 0;
    take_fingerprint(unpacker, &source, &report.survey, start_ns);
    return 0;
}

int unpacker_open_root(struct unpacker *unpacker, int fd, const struct image *base, bool is_strict,
                       struct progress *progress, struct error *err)
{
    struct unpack_report report;
    AUTO_SOURCE struct source source;

    *unpacker = (struct unpacker){.channel_fd = -1, .progress = progress};
    if (source_open(&source, fd, "the guest", NULL, progress, err) < 0)
        return -1;
    source.base = base;
    return start_child(unpacker, &source, is_strict, err) < 0 ? -1
                                                              : await_done(unpacker, &report, err);
}

int unpacker_convert(struct unpacker *unpacker, int image_fd, const char *beside, struct error *err)
{
    AUTO_CLOSE int spool_fd = draft_create(beside, err);
    struct wire_buffer message = {0};
    struct unpack_report report;

    if (spool_fd < 0)
        return -1;
    if (unpacker->missing_layers[0] && unpacker->progress->is_enabled)
        fprintf(stderr, "thimble: warning: importing without the jail's %s\n",
                unpacker->missing_layers);
    progress_begin(unpacker->progress, 0, "reading"); /* The wait for a first report starts now. */
    wire_begin(&message, FRAME_OK);
    if (control_send(unpacker->channel_fd, &message, (int[]){spool_fd, image_fd}, 2, 0) < 0)
        return errno == EPIPE ? fail_as_gone(unpacker, err)
                              : error_host(err, "cannot pass on a temporary file: %m");

    int result = await_done(unpacker, &report, err);
    end_child(unpacker);
    return result;
}

void unpacker_close(struct unpacker *unpacker)
{
    end_child(unpacker);
    close_fd(&unpacker->channel_fd);
}
