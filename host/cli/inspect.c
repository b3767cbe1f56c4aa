/* `thimble inspect` and `thimble stats`. Neither wakes a guest. */
#include "host/cli/selection.h"

#include <limits.h>
#include <stdio.h>

#define STATS_ROW "%-*s  %-7s  %9s  %15s  %15s  %15s  %15s\n"

typedef char *guest_question(thimble_guest *guest, struct thimble_error *error);

/* Adds the answer to `answers`. */
static int ask(const char *name, guest_question *question, json_t *answers,
               struct thimble_error *error)
{
    thimble_guest *guest = thimble_open(name, error);
    AUTO_FREE char *text = guest ? question(guest, error) : NULL;

    thimble_close(guest);
    if (!text)
        return -1;
    *error = (struct thimble_error){THIMBLE_ERROR_HOST, "out of memory"};
    return json_array_append_new(answers, json_loads(text, 0, NULL));
}

/* One guest's failure does not spare the others. */
static int ask_named(const struct invocation *invocation, guest_question *question, json_t *answers)
{
    struct thimble_error error;
    int status = 0;

    for (size_t i = 0; i < invocation->operand_count; i++) {
        if (ask(invocation->operands[i], question, answers, &error) < 0)
            status = report(&error);
    }
    return status;
}

/* A guest that ends meanwhile is left out. */
static int ask_selected(const struct invocation *invocation, guest_question *question,
                        json_t *answers)
{
    json_auto_t *guests = select_guests(invocation);
    int status = guests ? 0 : EXIT_FAILED;
    struct thimble_error error;

    for (size_t i = 0; i < json_array_size(guests); i++) {
        if (ask(text_member(json_array_get(guests, i), "name"), question, answers, &error) < 0 &&
            error.code != THIMBLE_ERROR_NOT_FOUND && error.code != THIMBLE_ERROR_ENDED &&
            error.code != THIMBLE_ERROR_TIMEOUT)
            status = report(&error);
    }
    return status;
}

/* In ASCII, since an image's author wrote some of it, and a terminal may read it. */
static void print_answers(const json_t *answers, size_t flags)
{
    json_dumpf(answers, stdout, flags | JSON_ENSURE_ASCII);
    putchar('\n');
}

int command_inspect(int argc, char **argv)
{
    static const struct command_flag flags[] = {
        {"json", NULL, "print a JSON array, as without it"},
        {0},
    };
    static const struct syntax syntax = {
        "NAME...", "Show all that is known of guests, as JSON, but no variable's value.", flags,
        .least = 1, .most = UINT_MAX};
    AUTO_INVOCATION struct invocation invocation;
    json_auto_t *answers = json_array();

    int status = invocation_parse(&invocation, &syntax, argc, argv);
    if (status >= 0)
        return status;
    status = ask_named(&invocation, thimble_inspect, answers);
    print_answers(answers, JSON_INDENT(2));
    return status;
}

struct stats_cell {
    char text[64];
};

static struct stats_cell size_cell(const json_t *usage, const char *key)
{
    static const char units[] = "BKMGT";
    double size = (double)number_member(usage, key);
    struct stats_cell cell = {"-"};
    size_t unit = 0;

    for (; size >= 1000 && units[unit + 1]; unit++)
        size /= KIB;
    if (json_is_integer(json_object_get(usage, key)))
        snprintf(cell.text, sizeof(cell.text), "%.*f%c", unit > 0 && size < 100, size, units[unit]);
    return cell;
}

static struct stats_cell pair_cell(const json_t *usage, const char *first, const char *second)
{
    struct stats_cell cell;

    snprintf(cell.text, sizeof(cell.text), "%.20s / %.20s", size_cell(usage, first).text,
             size_cell(usage, second).text);
    return cell;
}

static void print_stats(const json_t *answers)
{
    int width = name_column_width(answers);

    printf(STATS_ROW, width, "NAME", "STATE", "CPU TIME", "MEMORY / SIZE", "DISK IN / OUT",
           "NET IN / OUT", "VSOCK IN / OUT");
    for (size_t i = 0; i < json_array_size(answers); i++) {
        const json_t *usage = json_array_get(answers, i);
        struct stats_cell time;

        snprintf(time.text, sizeof(time.text), "%.2fs",
                 (double)number_member(usage, "cpu_time_ms") / 1000);
        printf(STATS_ROW, width, text_member(usage, "name"), text_member(usage, "state"), time.text,
               pair_cell(usage, "host_memory_bytes", "memory_bytes").text,
               pair_cell(usage, "disk_read_bytes", "disk_written_bytes").text,
               pair_cell(usage, "net_received_bytes", "net_sent_bytes").text,
               pair_cell(usage, "vsock_received_bytes", "vsock_sent_bytes").text);
    }
}

int command_stats(int argc, char **argv)
{
    static const struct command_flag flags[] = {
        {"json", NULL, "print a JSON array"},
        FLAG_LABEL_FILTER,
        {0},
    };
    static const struct syntax syntax = {
        "[NAME...]", "Show what guests have used of the host; with no name, every guest.", flags,
        .most = UINT_MAX};
    AUTO_INVOCATION struct invocation invocation;
    json_auto_t *answers = json_array();

    int status = invocation_parse(&invocation, &syntax, argc, argv);
    if (status >= 0)
        return status;
    if (invocation.operand_count > 0 && invocation_flag(&invocation, "label"))
        return complain("give names or --label, but not both");

    status =
        (invocation.operand_count ? ask_named : ask_selected)(&invocation, thimble_stats, answers);
    if (invocation_flag(&invocation, "json"))
        print_answers(answers, 0);
    else
        print_stats(answers);
    return status;
}
