#include "host/lib/revival.h"

#include "host/common/deadline.h"
#include "host/common/registry.h"
#include "host/common/sleeper_files.h"
#include "host/lib/describe.h"
#include "host/lib/guest_config.h"
#include "host/lib/guest_start.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

/* Another process may be giving it a keeper just now, or its old one may still be ending. */
#define PATIENCE_MS 10000
#define RETRY_MS    10

static int start_keeper(int directory_fd, struct error *err)
{
    thimble_config config = {.progress_fd = -1, .task = KEEPER_TASK_REVIVE};
    AUTO_FREE char *storage = NULL;
    struct frame options;

    if (sleeper_read_file(directory_fd, SLEEPER_OPTIONS, CONTROL_SETTINGS, &options, &storage,
                          err) < 0)
        return -1;
    control_begin(&config.settings, CONTROL_SETTINGS);
    add_fields(&config.settings, &options);

    thimble_guest *guest = guest_begin_start(&config, THIMBLE_START_DETACHED, err);
    int result = guest ? guest_await_start(guest, err) : -1;
    thimble_close(guest);
    wire_buffer_free(&config.settings);
    return result;
}

static int explain_failure(const char *name, struct error *err)
{
    struct error cause = *err;
    char state[PATH_MAX];

    if (error_code(err) == THIMBLE_ERROR_CANCELLED || state_directory(state, err) < 0)
        return -1;
    return error_host(err,
                      "cannot take up sleeping guest %s: %.500s; to give the guest up, remove "
                      "%.300s/%s.guest",
                      name, cause.message, state, name);
}

/* One that has just been killed still takes connections for a moment. */
static bool is_dying(int fd)
{
    struct error err;
    json_auto_t *listing =
        guest_describe(&(thimble_guest){.fd = fd}, NULL, deadline_after(DESCRIBE_TIMEOUT_MS), &err);

    return !listing && error_code(&err) == THIMBLE_ERROR_ENDED;
}

int revival_connect(int registry_fd, const char *name, struct error *err)
{
    uint64_t deadline_ns = deadline_after(PATIENCE_MS);

    for (;;) {
        AUTO_CLOSE int fd = registry_connect(registry_fd, name, err);

        if (!registry_has_file(registry_fd, name, SLEEPER_MARK) || (fd >= 0 && !is_dying(fd)) ||
            deadline_passed(deadline_ns))
            return take_fd(&fd);

        AUTO_CLOSE int directory_fd = registry_open_guest(name, err);
        if (directory_fd >= 0 && start_keeper(directory_fd, err) == 0)
            continue;
        if (error_code(err) != THIMBLE_ERROR_BUSY &&
            registry_has_file(registry_fd, name, SLEEPER_MARK))
            return explain_failure(name, err);
        poll_until(NULL, 0, deadline_after(RETRY_MS));
    }
}

json_t *revival_describe(int registry_fd, const char *name)
{
    AUTO_FREE char *storage = NULL;
    struct error ignored;
    struct frame mark;

    if (!registry_has_file(registry_fd, name, SLEEPER_MARK))
        return NULL;

    AUTO_CLOSE int directory_fd = registry_open_guest(name, &ignored);
    if (sleeper_read_file(directory_fd, SLEEPER_MARK, CONTROL_SLEEPER, &mark, &storage, &ignored) <
        0)
        return NULL;

    json_t *guest = json_loads(frame_text(&mark, "listing") ?: "", 0, NULL);
    uint64_t left_ns = sleeper_time_left_ns(&mark);
    json_object_update_new(
        guest,
        json_pack("{ss sn sn s[] so?}", "state", "asleep", "keeper_pid", "monitor_pid", "ports",
                  "time_left_ms",
                  left_ns == NEVER_NS ? NULL : json_integer((json_int_t)(left_ns / NS_PER_MS))));
    return guest;
}

static int add_secrets(const struct frame *options, struct wire_buffer *secrets, struct error *err)
{
    const struct thimble_option *option = settings_find("secret", err);
    char variable[RULE_MAX_BYTES + 1];

    for (const char *text = NULL; (text = frame_next(options, "secret", text));) {
        int length = (int)strcspn(text, "@");

        snprintf(variable, sizeof(variable), "%.*s", length, text);

        const char *value = getenv(variable);
        if (!value || !value[0])
            return error_config(err, SLEEPER_SECRET_ADVICE, length, text);
        if (settings_add(secrets, option, text, NULL, err) < 0)
            return -1;
    }
    return 0;
}

int revival_supply_secrets(const thimble_guest *guest, struct error *err)
{
    struct wire_buffer secrets = {0}, request = {0};
    struct control_message answer;
    AUTO_FREE char *storage = NULL;
    struct frame options;

    /* If the guest has ended or woken since, the request itself will show that. */
    AUTO_CLOSE int directory_fd =
        guest->may_lack_secrets ? registry_open_guest(guest->name, err) : -1;
    if (directory_fd < 0 || faccessat(directory_fd, SLEEPER_LACKS_SECRETS, F_OK, 0) < 0 ||
        sleeper_read_file(directory_fd, SLEEPER_OPTIONS, CONTROL_SETTINGS, &options, &storage,
                          err) < 0)
        return 0;

    control_begin(&secrets, CONTROL_SETTINGS);
    AUTO_CLOSE int fd =
        add_secrets(&options, &secrets, err) < 0 ? -1 : frame_to_file(&secrets, err);
    wire_buffer_free(&secrets);
    if (fd < 0)
        return error_prefix(err, "guest %s stays asleep", guest->name);

    control_begin(&request, CONTROL_SECRETS);
    AUTO_CLOSE int answer_fd = guest_call_with(guest, &request, fd, NEVER_NS, &answer, err);
    return answer_fd < 0 ? -1 : 0;
}
