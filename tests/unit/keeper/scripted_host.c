#include "tests/unit/keeper/scripted_host.h"

#include "host/common/file_helpers.h"
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <jansson.h>
#include <limits.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define SCRIPT_DIRECTORY STATE_DIRECTORY "/script"
/* Only a failing test waits this long. */
#define PATIENCE_NS (100 * NS_PER_S)
#define AWAIT_US    500

struct thimble_error error;

void host_open(void)
{
    ck_assert(mkdir(STATE_DIRECTORY, 0700) == 0 && mkdir(SCRIPT_DIRECTORY, 0700) == 0);
    ck_assert_int_eq(setenv("THIMBLE_STATE_DIR", STATE_DIRECTORY, 1), 0);
    ck_assert_int_eq(setenv("THIMBLE_TEMPLATE_DIR", "/dev/null", 1), 0);
    ck_assert_int_eq(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
}

void host_close(void)
{
    thimble_guest *guest = thimble_open("box", NULL);

    remove_tree(AT_FDCWD, SCRIPT_DIRECTORY);
    if (guest)
        thimble_stop(guest, NULL);
    thimble_close(guest);
    assert_nothing_is_left();
}

static const char *script_path(const char *start, const char *rest)
{
    static char path[PATH_MAX];

    snprintf(path, sizeof(path), SCRIPT_DIRECTORY "/%s%s", start, rest);
    return path;
}

void script_add(const char *order)
{
    stamp(AT_FDCWD, script_path(order, ""));
}

void script_remove(const char *order)
{
    unlink(script_path(order, ""));
}

void script_await(const char *point)
{
    AWAIT(unlink(script_path("at-", point)) == 0);
}

void await_again(uint64_t began_ns, const char *what)
{
    if (monotonic_ns() - began_ns > PATIENCE_NS)
        ck_abort_msg("gave up waiting for %s", what);
    usleep(AWAIT_US);
}

thimble_guest *box_start(const char *const *options)
{
    thimble_config *config = thimble_config_new(NULL);

    assert_ok(thimble_config_set(config, "name", "box", &error));
    for (; options[0]; options += 2)
        assert_ok(thimble_config_set(config, options[0], options[1], &error));

    thimble_guest *guest = thimble_start(config, THIMBLE_START_DETACHED, &error);
    thimble_config_free(config);
    return guest;
}

long box_count(thimble_guest *guest, const char *program, const char *timeout)
{
    thimble_command *command = thimble_command_new((const char *[]){program, NULL}, NULL);
    struct thimble_status status = {.code = 1};
    char output[32] = "";
    size_t length;

    if (timeout)
        assert_ok(thimble_command_set(command, "timeout", timeout, &error));

    thimble_process *process = thimble_exec(guest, command, &error);
    while (process && thimble_process_read(process, output, sizeof(output) - 1, &length, -1,
                                           &error) == THIMBLE_EVENT_STDOUT)
        ;
    if (process)
        thimble_process_status(process, &status, NULL);
    else if (error.code == THIMBLE_ERROR_TIMEOUT)
        status.code = 124;
    thimble_process_close(process);
    thimble_command_free(command);
    return status.code ? -status.code : strtol(output, NULL, 10);
}

static json_t *list_guests(void)
{
    AUTO_FREE char *text = thimble_list(&error);

    ck_assert_msg(text != NULL, "%s", error.message);
    return json_loads(text, 0, NULL);
}

const char *box_state(void)
{
    static char state[16];
    json_t *guests = list_guests();
    const char *text = json_string_value(json_object_get(json_array_get(guests, 0), "state"));

    snprintf(state, sizeof(state), "%s", text ? text : "");
    json_decref(guests);
    return state;
}

pid_t box_pid(const char *key)
{
    json_t *guests = list_guests();
    pid_t pid = (pid_t)json_integer_value(json_object_get(json_array_get(guests, 0), key));

    json_decref(guests);
    return pid;
}

bool any_process_is_left(void)
{
    pid_t pid;

    while ((pid = waitpid(-1, NULL, WNOHANG)) > 0)
        ;
    return pid == 0;
}

size_t count_entries(const char *directory, const char *part)
{
    DIR *listing = opendir(directory);
    size_t count = 0;

    for (const char *name; listing && (name = next_entry(listing));)
        count += strstr(name, part) != NULL;
    if (listing)
        closedir(listing);
    return count;
}

void assert_nothing_is_left(void)
{
    AWAIT(!any_process_is_left());
    ck_assert_str_eq(box_state(), "");
    ck_assert_uint_eq(count_entries(STATE_DIRECTORY, ".guest"), 0);
    ck_assert_uint_eq(count_entries(".", ".thimble-"), 0);
}

pid_t in_background(int (*action)(thimble_guest *guest, struct thimble_error *error))
{
    pid_t pid = fork();

    if (pid == 0) {
        thimble_guest *guest = thimble_open("box", &error);

        _exit(guest && action(guest, &error) == 0 ? 0 : error.code);
    }
    ck_assert_int_gt(pid, 0);
    return pid;
}

int in_background_end(pid_t pid)
{
    int status;

    ck_assert_int_eq(waitpid(pid, &status, 0), pid);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

int save_to_snap(thimble_guest *guest, struct thimble_error *failure)
{
    return thimble_snapshot(guest, "snap", 0, failure);
}
