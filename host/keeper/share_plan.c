#include "host/keeper/share_plan.h"

#include "base/snapshot_file.h"
#include "host/common/file_helpers.h"
#include "host/common/keeper_protocol.h"
#include "host/common/volume.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

/* Above the ports of forwards. A clone's shares so get the ports that its snapshot's had. */
#define SHARE_PORTS 0x40000000U

#define DESCRIPTION_BYTES (PATH_MAX + 32)

struct saved_share_name {
    char text[sizeof("share-4294967295")];
};

/* MODE:KIND:PATH */
static void describe(const struct share_grant *grant, char text[DESCRIPTION_BYTES])
{
    snprintf(text, DESCRIPTION_BYTES, "%s:%s:%s", share_mode_name(grant->mode),
             grant->is_file ? "file" : "folder", grant->guest_path);
}

static int open_grant(struct share_grant *grant, const char *text, struct error *err)
{
    char description[DESCRIPTION_BYTES];
    struct volume volume;
    struct stat status;

    if (parse_volume(text, &volume, err) < 0 || (grant->fd = volume_open(&volume, err)) < 0)
        return -1;
    if (fstat(grant->fd, &status) < 0 || !(grant->guest_path = strdup(volume.guest)))
        return error_host(err, "cannot share %s: %m", volume.host);
    grant->text = text;
    grant->mode = volume.mode;
    grant->is_file = !S_ISDIR(status.st_mode);
    describe(grant, description);
    /* A layer that a workspace or a snapshot has kept must not come to lie over another folder. */
    uint32_t origin =
        grant->mode == SHARE_OVERLAY ? snapshot_crc(volume.host, strlen(volume.host)) : 0;
    grant->port =
        SHARE_PORTS + (snapshot_crc(description, strlen(description)) ^ origin) % SHARE_PORTS;
    return 0;
}

static int compare_grants(const void *a, const void *b)
{
    return strcmp(((const struct share_grant *)a)->guest_path,
                  ((const struct share_grant *)b)->guest_path);
}

/* A pattern that could never match would leave the user believing that it guards something. */
static int check_patterns(const struct share_plan *plan, const char *option,
                          const struct text_list *patterns, struct error *err)
{
    for (size_t i = 0; i < patterns->count; i++) {
        const char *pattern = patterns->items[i];
        bool may_match = pattern[0] != '/';

        for (size_t j = 0; j < plan->count && !may_match; j++) {
            const char *rest = path_within(pattern, plan->items[j].guest_path);

            may_match = rest && rest[strspn(rest, "/.")];
        }
        if (plan->count == 0)
            return error_config(err, "--%s is for paths in a share; add -v HOST:GUEST", option);
        if (!may_match)
            return error_config(err,
                                "--%s %s is not inside a share; write its path in the guest, or "
                                "from the share's top as ./PATH",
                                option, pattern);
    }
    return 0;
}

int share_plan_make(struct share_plan *plan, const struct settings *settings, bool is_fork,
                    struct error *err)
{
    for (; plan->count < settings->volumes.count; plan->count++) {
        if (open_grant(&plan->items[plan->count], settings->volumes.items[plan->count], err) < 0)
            return -1;
    }
    qsort(plan->items, plan->count, sizeof(*plan->items), compare_grants);
    for (size_t i = 1; i < plan->count; i++) {
        if (compare_grants(&plan->items[i - 1], &plan->items[i]) == 0)
            return error_config(err, "two shares are at %s in the guest; give each its own path",
                                plan->items[i].guest_path);
    }
    /* A fork keeps its parent's patterns, also if it is given other shares. */
    if (is_fork)
        return 0;
    return check_patterns(plan, "hide", &settings->hide, err) < 0
               ? -1
               : check_patterns(plan, "protect", &settings->protect, err);
}

/* Root in the guest could take the inner mount away, and write through the outer one. */
static bool covers_writable(const struct share_plan *plan, const struct share_grant *inner)
{
    struct volume own, outer;
    struct error ignored;

    if (inner->mode == SHARE_RW || parse_volume(inner->text, &own, &ignored) < 0)
        return false;
    for (size_t i = 0; i < plan->count; i++) {
        if (plan->items[i].mode == SHARE_RW &&
            parse_volume(plan->items[i].text, &outer, &ignored) == 0 &&
            path_within(own.guest, outer.guest) && path_within(own.host, outer.host) &&
            strcmp(path_within(own.guest, outer.guest), path_within(own.host, outer.host)) == 0)
            return true;
    }
    return false;
}

void share_plan_add_protections(const struct share_plan *plan, struct wire_buffer *settings)
{
    char pattern[2 * PATH_MAX];

    for (size_t i = 0; i < plan->count; i++) {
        char *end = pattern;

        if (!covers_writable(plan, &plan->items[i]))
            continue;
        for (const char *character = plan->items[i].guest_path; *character; character++) {
            if (strchr("*?[\\", *character))
                *end++ = '\\';
            *end++ = *character;
        }
        *end = '\0';
        wire_add_text(settings, "protect", pattern);
    }
}

bool share_plan_any_writable(const struct share_plan *plan)
{
    for (size_t i = 0; i < plan->count; i++) {
        if (plan->items[i].mode == SHARE_RW)
            return true;
    }
    return false;
}

void share_plan_add_mounts(const struct share_plan *plan, const char *user, bool is_fork,
                           struct wire_buffer *request)
{
    char description[DESCRIPTION_BYTES], text[sizeof("4294967295:") + DESCRIPTION_BYTES];

    if (plan->count == 0)
        return;
    for (size_t i = 0; i < plan->count; i++) {
        describe(&plan->items[i], description);
        snprintf(text, sizeof(text), "%u:%s", plan->items[i].port, description);
        wire_add_text(request, "share", text);
    }
    wire_add_text(request, "share_user", user);
    wire_add_text(request, "share_fork", is_fork ? "1" : NULL);
}

static struct saved_share_name saved_name(const struct share_grant *grant)
{
    struct saved_share_name name;

    snprintf(name.text, sizeof(name.text), "share-%u", grant->port);
    return name;
}

static int save_one(const struct share_plan *plan, size_t index, int directory_fd,
                    struct error *err)
{
    AUTO_CLOSE int fd = create_empty(directory_fd, saved_name(&plan->items[index]).text);
    struct wire_buffer request = {0};
    struct control_message answer;
    int pair[2];

    if (fd < 0 || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return error_host(err, "cannot save the open files of a share: %m");

    AUTO_CLOSE int answer_fd = pair[0];
    control_begin(&request, CONTROL_SHARE_SAVE);
    wire_add_number(&request, "index", index);
    control_send(plan->channel_fd, &request, (int[]){fd, pair[1]}, 2, 0);
    close(pair[1]);
    if (control_receive(answer_fd, &answer, 0) <= 0)
        return error_host(err, "the helper of the guest's shares has ended");
    control_close_fds(&answer);
    return control_check_answer(&answer.frame, err);
}

int share_plan_save(const struct share_plan *plan, int directory_fd, struct error *err)
{
    for (size_t i = 0; i < plan->count; i++) {
        if (save_one(plan, i, directory_fd, err) < 0)
            return -1;
    }
    return 0;
}

int share_plan_open_saved(const struct share_grant *grant, int directory_fd)
{
    struct error ignored;

    return open_regular(directory_fd, saved_name(grant).text, &ignored);
}
