/* The subcommands about what a guest has changed in its overlay shares. */
#include "host/cli/flags.h"
#include "host/common/public_error.h"

#include <ctype.h>
#include <jansson.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#define FLAG_JSON {"json", NULL, "print the changes as a JSON array"}

static const char *member(const json_t *change, const char *name)
{
    return json_string_value(json_object_get(change, name));
}

static void print_change(const json_t *change, bool was_applied)
{
    const char *path = member(change, "path"), *note = "";
    char line[2 * PATH_MAX];

    if (json_is_true(json_object_get(change, "conflict")))
        note = was_applied ? "  (replaced the host's change)" : "  (changed on the host too)";
    if (json_is_true(json_object_get(change, "guarded")))
        note = "  (left out: hidden or protected)";
    text_sanitize(line, sizeof(line), path, strlen(path));
    printf("%c %s%s%s\n", toupper(member(change, "change")[0]), line,
           strcmp(member(change, "type"), "folder") == 0 ? "/" : "", note);
}

/* Takes over `text`, which is NULL after `error`. */
static int print_changes(char *text, const struct invocation *invocation, bool was_applied,
                         const struct thimble_error *error)
{
    if (!text)
        return report(error);

    json_t *changes = invocation_flag(invocation, "json") ? NULL : json_loads(text, 0, NULL);
    if (!changes)
        puts(text);
    for (size_t i = 0; i < json_array_size(changes); i++)
        print_change(json_array_get(changes, i), was_applied);
    json_decref(changes);
    free(text);
    return 0;
}

/* A terminal would act on the control characters in a guest's files. */
static void show_as_text(FILE *patch)
{
    AUTO_FREE char *line = NULL;
    size_t capacity = 0;

    fseek(patch, 0, SEEK_SET);
    for (ssize_t length; (length = getline(&line, &capacity, patch)) > 0;) {
        AUTO_FREE char *safe = malloc((size_t)length + 1);

        if (!safe)
            return;
        text_sanitize(safe, (size_t)length + 1, line, (size_t)length - (line[length - 1] == '\n'));
        puts(safe);
    }
}

static int print_patch(thimble_guest *guest, const char *const *paths)
{
    FILE *held = isatty(STDOUT_FILENO) ? fdopen(memfd_create("patch", MFD_CLOEXEC), "r") : NULL;
    struct thimble_error error;

    if (isatty(STDOUT_FILENO) && !held)
        return complain("cannot hold the patch: %m");

    int result = thimble_diff_patch(guest, paths, held ? fileno(held) : STDOUT_FILENO, &error);
    if (held) {
        show_as_text(held);
        fclose(held);
    }
    if (result > 0)
        complain("warning: the patch leaves out the changes in .git (%d), but `thimble apply` "
                 "makes them; `thimble diff` lists them",
                 result);
    return result < 0 ? report(&error) : 0;
}

static int review_changes(const struct syntax *syntax, int argc, char **argv, bool applies)
{
    AUTO_INVOCATION struct invocation invocation;
    struct thimble_error error;

    int status = invocation_parse(&invocation, syntax, argc, argv);
    if (status >= 0)
        return status;
    if (invocation_flag(&invocation, "patch") && invocation_flag(&invocation, "json"))
        return complain("a patch is not JSON; leave out --patch or --json");

    const char *const *paths = (const char *const *)invocation.operands + 1;
    unsigned flags = invocation_flag(&invocation, "force") ? THIMBLE_APPLY_FORCE : 0;
    thimble_guest *guest = thimble_open(invocation.operands[0], &error);
    if (!guest)
        status = report(&error);
    else if (invocation_flag(&invocation, "patch"))
        status = print_patch(guest, paths);
    else
        status = print_changes(applies ? thimble_apply(guest, paths, flags, &error)
                                       : thimble_diff(guest, paths, &error),
                               &invocation, applies, &error);
    thimble_close(guest);
    return status;
}

int command_diff(int argc, char **argv)
{
    static const struct command_flag flags[] = {
        {"patch", NULL, "print a patch that `git apply` takes"}, FLAG_JSON, {0}};
    static const struct syntax syntax = {
        "NAME [PATH...]",
        "List what a guest has added, modified and deleted in its overlay shares.", flags,
        .least = 1, .most = UINT_MAX};

    return review_changes(&syntax, argc, argv, false);
}

int command_apply(int argc, char **argv)
{
    static const struct command_flag flags[] = {
        {"force", NULL, "also replace files that have changed on the host"}, FLAG_JSON, {0}};
    static const struct syntax syntax = {
        "NAME [PATH...]", "Make a guest's changes in its overlay shares to the host's files.",
        flags, .least = 1, .most = UINT_MAX};

    return review_changes(&syntax, argc, argv, true);
}
