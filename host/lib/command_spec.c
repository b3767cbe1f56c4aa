#include "host/lib/command_spec.h"

#include "base/units.h"
#include "host/common/env_file.h"
#include "host/common/values.h"
#include "host/lib/guest_config.h"
#include "protocol/builtin_commands.h"

#include <stdio.h>
#include <string.h>
#include <sys/random.h>

/* With less, the kernel cannot even load a program. */
#define MEMORY_LIMIT_MIN_BYTES MIB
/* Linux's own. */
#define PIDS_LIMIT_MAX (4 * MIB)

static int too_large(struct error *err)
{
    return error_config(err, "the arguments and variables are over the limit of %u bytes",
                        FRAME_REQUEST_MAX_BYTES);
}

thimble_command *thimble_command_new(const char *const *argv, struct thimble_error *error)
{
    thimble_command *command = calloc(1, sizeof(*command));
    struct error err;

    if (command) {
        wire_begin(&command->fields, FRAME_EXEC);
        for (; argv && *argv; argv++)
            wire_add_text(&command->fields, "arg", *argv);
        if (!command->fields.failed)
            return command;
        too_large(&err);
    } else {
        error_memory(&err);
    }
    thimble_command_free(command);
    error_export(&err, error);
    return NULL;
}

void thimble_command_free(thimble_command *command)
{
    if (!command)
        return;
    wire_buffer_free(&command->fields);
    wire_buffer_free(&command->files);
    free(command->workdir);
    free(command->user);
    free(command);
}

static int replace_text(char **field, const char *text, struct error *err)
{
    char *copy = strdup(text);

    if (!copy)
        return error_memory(err);
    free(*field);
    *field = copy;
    return 0;
}

static int set_terminal(thimble_command *command, const char *text, struct error *err)
{
    char columns[8];
    size_t length = strcspn(text, "x");

    snprintf(columns, sizeof(columns), "%.*s", (int)min_u64(length, sizeof(columns) - 1), text);
    if (text[length] != 'x' || parse_number(columns, 0, UINT16_MAX, &command->columns, err) < 0 ||
        parse_number(text + length + 1, 0, UINT16_MAX, &command->rows, err) < 0)
        return error_config(err, "\"%.100s\" is not COLUMNSxROWS, such as 80x24", text);
    command->terminal = true;
    return 0;
}

static int add_env_file(thimble_command *command, const char *path, struct error *err)
{
    if (command->files.length == 0)
        wire_begin(&command->files, FRAME_EXEC);
    if (env_file_read(path, &command->files, err) < 0)
        return -1;
    return command->files.failed ? error_memory(err) : 0;
}

static int set_memory(thimble_command *command, const char *text, struct error *err)
{
    uint64_t size_bytes;

    if (parse_size(text, &size_bytes, err) < 0)
        return -1;
    if (size_bytes < MEMORY_LIMIT_MIN_BYTES)
        return error_config(err, "%.100s is too little for any program; give at least 1M", text);
    command->memory_bytes = size_bytes;
    return 0;
}

static int set_option(thimble_command *command, const char *name, const char *text,
                      struct error *err)
{
    struct value value;

    value.text = text;
    if (strcmp(name, "env") == 0) {
        if (value_variable(&value, err) < 0)
            return -1;
        wire_add_text(&command->fields, "env", value.text);
        return command->fields.failed ? too_large(err) : 0;
    }
    if (strcmp(name, "env-file") == 0)
        return add_env_file(command, text, err);
    if (strcmp(name, "workdir") == 0)
        return value_guest_path(&value, err) < 0 ? -1 : replace_text(&command->workdir, text, err);
    if (strcmp(name, "user") == 0)
        return value_not_empty(&value, err) < 0 ? -1 : replace_text(&command->user, text, err);
    if (strcmp(name, "timeout") == 0)
        return parse_duration(text, &command->timeout_ms, err);
    if (strcmp(name, "terminal") == 0)
        return set_terminal(command, text, err);
    if (strcmp(name, "stdin") == 0)
        return parse_switch(text, &command->pass_stdin, err);
    if (strcmp(name, "entrypoint") == 0)
        return parse_switch(text, &command->entrypoint, err);
    if (strcmp(name, "detach") == 0)
        return parse_switch(text, &command->detach, err);
    if (strcmp(name, "builtin") == 0)
        return parse_switch(text, &command->builtin, err);
    if (strcmp(name, "memory") == 0)
        return set_memory(command, text, err);
    if (strcmp(name, "pids-limit") == 0)
        return parse_number(text, 1, PIDS_LIMIT_MAX, &command->pids_limit, err);
    return error_config(
        err, "a command has no such option; it takes env, env-file, workdir, user, "
             "timeout, stdin, terminal, entrypoint, detach, memory, pids-limit and builtin");
}

int thimble_command_set(thimble_command *command, const char *name, const char *value,
                        struct thimble_error *error)
{
    struct error err;

    if (set_option(command, name, value ? value : "", &err) == 0)
        return 0;
    error_prefix(&err, "%s", name);
    return error_export(&err, error);
}

/* Adds every value of `key` under `as_key`. Returns whether there was one. */
static bool add_values(struct wire_buffer *request, const char *as_key, const struct frame *from,
                       const char *key)
{
    for (const char *value = NULL; (value = frame_next(from, key, value));)
        wire_add_text(request, as_key, value);
    return frame_text(from, key) != NULL;
}

/* By this the keeper knows the guest's reports of the command, also among those of a parent's. */
static void add_tag(struct wire_buffer *request)
{
    uint64_t tag = monotonic_ns();

    (void)!getrandom(&tag, sizeof(tag), GRND_NONBLOCK);
    wire_add_number(request, "tag", tag >> 1 | 1);
}

int command_encode(const thimble_command *command, const struct frame *defaults,
                   struct wire_buffer *request, struct error *err)
{
    struct frame own = buffered_frame(&command->fields);
    struct frame files = buffered_frame(&command->files);
    bool own_arguments = frame_text(&own, "arg") != NULL;
    bool runnable = own_arguments;

    if (command->detach && (command->pass_stdin || command->terminal || command->timeout_ms))
        return error_config(err, "a detached command can have no input, terminal or timeout");

    wire_begin(request, command->memory_bytes || command->pids_limit || command->builtin
                            ? FRAME_EXEC_LIMITED
                            : FRAME_EXEC);
    wire_add_text(request, "builtin", command->builtin ? "1" : NULL);
    wire_add_text(request, "arg", command->builtin ? BUILTIN_PROGRAM : NULL);
    if (command->memory_bytes)
        wire_add_number(request, "memory_bytes", command->memory_bytes);
    if (command->pids_limit)
        wire_add_number(request, "pids", command->pids_limit);
    if (command->entrypoint)
        runnable |= add_values(request, "arg", defaults, "entrypoint");
    if (!own_arguments)
        runnable |= add_values(request, "arg", defaults, "cmd");
    if (!runnable)
        return error_config(err, "the image has no command of its own; give one after --");
    add_values(request, "env", defaults, "env");
    add_values(request, "env", &files, ENV_FILE_KEY);
    add_fields(request, &own);

    wire_add_text(request, "dir",
                  command->workdir ? command->workdir : frame_text(defaults, "workdir"));
    wire_add_text(request, "user", command->user ? command->user : frame_text(defaults, "user"));
    wire_add_text(request, "stdin", command->pass_stdin ? "1" : NULL);
    wire_add_text(request, "detach", command->detach ? "1" : NULL);
    if (command->detach)
        add_tag(request);
    if (command->terminal) {
        wire_add_text(request, "terminal", "1");
        wire_add_number(request, "columns", command->columns);
        wire_add_number(request, "rows", command->rows);
    }
    return request->failed || command->fields.failed ? too_large(err) : 0;
}
