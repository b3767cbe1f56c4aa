/* The subcommands for detached commands: ps, logs, kill, and wait with an ID. */
#include "base/io.h"
#include "base/units.h"
#include "host/cli/flags.h"
#include "host/cli/json_show.h"
#include "host/common/signal_names.h"
#include "protocol/protocol.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>

#define PS_ROW "%-4s  %-12s  %-20s  %s\n"

/* Sets *id, to 0 if there is none. Returns NULL after a complaint. */
static thimble_guest *open_with_id(const struct invocation *invocation, uint64_t *id)
{
    const char *name = invocation->operands[0];
    struct thimble_error error;
    struct error err;

    *id = 0;
    if (invocation->operand_count > 1 &&
        parse_number(invocation->operands[1], 1, INT64_MAX, id, &err) < 0) {
        complain("\"%.100s\" is not a detached command's ID; `thimble ps %.100s` lists those",
                 invocation->operands[1], name);
        return NULL;
    }

    thimble_guest *guest = thimble_open(name, &error);
    if (!guest)
        report(&error);
    return guest;
}

static void print_command_row(const json_t *command)
{
    char id[24], state[32] = "running";
    struct shown_line words = {0};

    snprintf(id, sizeof(id), "%lld", number_member(command, "id"));
    if (strcmp(text_member(command, "state"), "running") != 0)
        snprintf(state, sizeof(state), "exited (%lld)", number_member(command, "status"));
    show_arguments(&words, command);
    if (json_is_true(json_object_get(command, "out_of_memory")))
        show(&words, "  (ran out of memory)");
    printf(PS_ROW, id, state, text_member(command, "started"), words.text);
}

int command_ps(int argc, char **argv)
{
    static const struct command_flag flags[] = {
        {"json", NULL, "print a JSON array"},
        {"quiet", NULL, "print only the IDs"},
        {0},
    };
    static const struct syntax syntax = {
        "NAME", "List a guest's detached commands, running and ended.", flags, .most = 1};
    AUTO_INVOCATION struct invocation invocation;
    struct thimble_error error;

    int status = invocation_parse(&invocation, &syntax, argc, argv);
    if (status >= 0)
        return status;
    if (invocation.operand_count == 0)
        return complain("`thimble ps NAME` lists a guest's detached commands; to list the guests, "
                        "use `thimble ls`");

    thimble_guest *guest = thimble_open(invocation.operands[0], &error);
    AUTO_FREE char *text = guest ? thimble_detached_list(guest, &error) : NULL;
    thimble_close(guest);
    if (!text)
        return report(&error);
    if (invocation_flag(&invocation, "json"))
        return puts(text) < 0 ? EXIT_FAILED : 0;

    bool is_quiet = invocation_flag(&invocation, "quiet") != NULL;
    json_t *commands = json_loads(text, 0, NULL);
    if (!is_quiet)
        printf(PS_ROW, "ID", "STATE", "STARTED", "COMMAND");
    for (size_t i = 0; i < json_array_size(commands); i++) {
        if (is_quiet)
            printf("%lld\n", number_member(json_array_get(commands, i), "id"));
        else
            print_command_row(json_array_get(commands, i));
    }
    json_decref(commands);
    return 0;
}

/* Returns 0 at the end, -1 with `error` set, or EXIT_FAILED after a complaint. */
static int pass_output(thimble_process *process, struct thimble_error *error)
{
    static char bytes[FRAME_DATA_MAX_BYTES];
    unsigned long long told_bytes = 0;

    for (;;) {
        size_t length;
        int event = thimble_process_read(process, bytes, sizeof(bytes), &length, -1, error);
        unsigned long long dropped_bytes = thimble_process_dropped_bytes(process);

        if (dropped_bytes > told_bytes)
            complain("%llu bytes of %s were dropped; a guest keeps only the latest",
                     dropped_bytes - told_bytes, told_bytes ? "output" : "older output");
        told_bytes = dropped_bytes;
        if (event < 0 || event == THIMBLE_EVENT_EXIT)
            return event < 0 ? -1 : 0;
        if (write_full(event == THIMBLE_EVENT_STDERR ? STDERR_FILENO : STDOUT_FILENO, bytes,
                       length) < 0)
            return complain("cannot write the command's output: %m");
    }
}

static bool was_stopped(thimble_guest *guest)
{
    struct thimble_end end;

    return thimble_wait(guest, 0, &end, NULL) == 1 && end.reason == THIMBLE_END_STOPPED;
}

/* Only `wait` takes on the command's status. To stop the guest is a normal end for `logs -f`. */
static int watch_detached(const struct invocation *invocation, unsigned flags)
{
    bool is_wait = !(flags & THIMBLE_WATCH_OUTPUT);
    struct thimble_status status = {0};
    struct thimble_error error;
    uint64_t id;

    thimble_guest *guest = open_with_id(invocation, &id);
    if (!guest)
        return EXIT_FAILED;

    thimble_process *process = thimble_detached_watch(guest, id, flags, &error);
    int result = process ? pass_output(process, &error) : -1;
    if (result == 0)
        result = thimble_process_status(process, &status, &error);
    if (result < 0 && flags == (THIMBLE_WATCH_OUTPUT | THIMBLE_WATCH_WAIT) && was_stopped(guest))
        result = 0;
    thimble_process_close(process);
    thimble_close(guest);
    if (result != 0)
        return result < 0 ? report(&error) : result;
    if (status.message[0])
        complain("%s", status.message);
    return is_wait || status.timed_out ? status.code : 0;
}

int command_logs(int argc, char **argv)
{
    static const struct command_flag flags[] = {
        {"follow", NULL, "go on printing until the command ends"},
        {0},
    };
    static const struct syntax syntax = {
        "NAME [ID]", "Print the output of a detached command; with no ID, of the latest.", flags,
        .least = 1, .most = 2};
    AUTO_INVOCATION struct invocation invocation;

    int status = invocation_parse(&invocation, &syntax, argc, argv);
    if (status >= 0)
        return status;

    unsigned follow = invocation_flag(&invocation, "follow") ? THIMBLE_WATCH_WAIT : 0;
    return watch_detached(&invocation, THIMBLE_WATCH_OUTPUT | follow);
}

int wait_for_detached(const struct invocation *invocation)
{
    return watch_detached(invocation, THIMBLE_WATCH_WAIT);
}

int command_kill(int argc, char **argv)
{
    static const struct command_flag flags[] = {
        {"signal", "SIGNAL", "send this, such as TERM or 15, in place of KILL"},
        {0},
    };
    static const struct syntax syntax = {
        "NAME [ID]", "Kill or signal a detached command; with no ID, the latest that runs.", flags,
        .least = 1, .most = 2};
    AUTO_INVOCATION struct invocation invocation;
    struct thimble_error error;
    uint64_t id;

    int status = invocation_parse(&invocation, &syntax, argc, argv);
    if (status >= 0)
        return status;

    const char *name = invocation_flag(&invocation, "signal");
    int number = name ? parse_signal(name) : SIGKILL;
    if (!number)
        return complain("\"%.100s\" is not a signal; give a name such as TERM, or a number", name);

    thimble_guest *guest = open_with_id(&invocation, &id);
    if (!guest)
        return EXIT_FAILED;
    status = thimble_detached_kill(guest, id, number, &error) < 0 ? report(&error) : 0;
    thimble_close(guest);
    return status;
}
