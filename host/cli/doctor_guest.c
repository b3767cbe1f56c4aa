/* The guests that `thimble doctor` tries, and what the first one tells of the jail. */
#include "host/cli/doctor.h"
#include "host/common/own_paths.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

/* No trial waits longer for a guest that hangs. */
#define TRIAL_LIFETIME "5m"

static int note_error(struct finding *finding, const struct thimble_error *error)
{
    return error_host(&finding->found, "%s", error->message);
}

thimble_guest *trial_start(const char *const *options, struct finding *finding)
{
    struct thimble_error error;
    thimble_config *config = thimble_config_new(&error);
    int result = config ? thimble_config_set(config, "timeout", TRIAL_LIFETIME, &error) : -1;

    if (result == 0)
        result = thimble_config_set(config, "cold", "true", &error);
    for (; result == 0 && options[0]; options += 2)
        result = thimble_config_set(config, options[0], options[1], &error);

    thimble_guest *guest = result == 0 ? thimble_start(config, 0, &error) : NULL;
    thimble_config_free(config);
    if (!guest)
        note_error(finding, &error);
    return guest;
}

/* What a memfd holds, as far as it fits, without its last line break. */
static void read_text(int fd, char *text, size_t size)
{
    ssize_t length = pread(fd, text, size - 1, 0);

    length -= length > 0 && text[length - 1] == '\n';
    text[length < 0 ? 0 : length] = '\0';
}

int trial_relay(thimble_guest *guest, const char *script, int stdin_fd, int stdout_fd,
                struct finding *finding)
{
    AUTO_CLOSE int stderr_fd = memfd_create("stderr", MFD_CLOEXEC);
    char complaint[ERROR_MESSAGE_BYTES];
    struct thimble_status status;
    struct thimble_error error;
    thimble_command *command =
        thimble_command_new((const char *[]){"sh", "-ec", script, NULL}, &error);
    thimble_process *process = command && thimble_command_set(command, "stdin", "true", &error) == 0
                                   ? thimble_exec(guest, command, &error)
                                   : NULL;
    int result = process ? thimble_process_relay(process, stdin_fd, stdout_fd, stderr_fd, -1,
                                                 &status, &error)
                         : -1;

    thimble_process_close(process);
    thimble_command_free(command);
    if (result < 0)
        return note_error(finding, &error);
    if (status.code == 0)
        return 0;
    read_text(stderr_fd, complaint, sizeof(complaint));
    return error_host(&finding->found, "a command in the guest ended with %d: %s", status.code,
                      status.message[0] ? status.message : complaint);
}

int trial_run(thimble_guest *guest, const char *script, struct finding *finding)
{
    AUTO_CLOSE int stdout_fd = memfd_create("stdout", MFD_CLOEXEC);

    if (trial_relay(guest, script, -1, stdout_fd, finding) < 0)
        return -1;
    read_text(stdout_fd, finding->found.message, sizeof(finding->found.message));
    return 0;
}

/* Only the start event has one. */
static json_t *read_jail(int events_fd)
{
    json_t *jail = NULL;

    while (!jail) {
        json_auto_t *event = json_loadfd(events_fd, JSON_DISABLE_EOF_CHECK, NULL);

        if (!event)
            break;
        jail = json_incref(json_object_get(event, "jail"));
    }
    return jail;
}

int check_guest(struct doctor *doctor, struct finding *finding)
{
    if (self_test_begin(&doctor->self_test, &finding->found) < 0)
        return -1;

    AUTO_CLOSE int events_fd = memfd_create("events", MFD_CLOEXEC);
    struct fd_path events = fd_path(events_fd);
    thimble_guest *guest = trial_start((const char *[]){"events", events.text, NULL}, finding);
    int result = guest ? trial_run(guest, "echo a guest booted and ran a command", finding) : -1;

    thimble_close(guest);
    doctor->jail = read_jail(events_fd);
    return result < 0 ? finding_cure(finding, "mend that, and try `thimble run -- true`") : 0;
}

int check_jail(struct doctor *doctor, struct finding *finding)
{
    json_t *missing = json_object_get(doctor->jail, "missing"), *value;
    const char *separator = "in force: ", *name;
    size_t index;

    if (!missing)
        return error_host(&finding->found, "the monitor did not list its layers");

    FILE *text = fmemopen(finding->found.message, sizeof(finding->found.message), "w");
    if (!text)
        return error_memory(&finding->found);
    json_array_foreach(json_object_get(doctor->jail, "in_force"), index, value)
    {
        fprintf(text, "%s%s", separator, json_string_value(value));
        separator = ", ";
    }
    separator = "; missing: ";
    json_object_foreach(missing, name, value)
    {
        fprintf(text, "%s%s (%s)", separator, name, json_string_value(value));
        separator = ", ";
    }
    fclose(text);
    if (json_object_size(missing) == 0)
        return 0;
    return finding_cure(finding, "mend any warning above; docs/jail.md says what each layer does");
}
