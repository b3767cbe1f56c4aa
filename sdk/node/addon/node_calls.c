#include "sdk/node/addon/node_calls.h"

#include <errno.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define HANDLE        (call->arguments[0].handle->pointer)
#define NUMBER(index) (call->arguments[index].number)
#define TEXT(index)   (call->arguments[index].text)
#define TEXTS(index)  (call->arguments[index].texts)
#define BUFFER(index) call->arguments[index].buffer, call->arguments[index].size
#define ERROR         (&call->error)

int node_call_fail(struct node_call *call, int code, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(call->error.message, sizeof(call->error.message), format, arguments);
    va_end(arguments);
    call->error.code = code;
    return -1;
}

static int fail_for_memory(struct node_call *call)
{
    return node_call_fail(call, THIMBLE_ERROR_HOST, "out of memory");
}

void node_handle_close(struct node_handle *handle)
{
    if (handle->kind == NODE_GUEST)
        thimble_close(handle->pointer);
    else if (handle->kind == NODE_PROCESS)
        thimble_process_close(handle->pointer);
    else
        thimble_record_close(handle->pointer);
    handle->pointer = NULL;
}

/* Each give_ function takes what the library returned, which may be its sign of failure. */
static int give_number(struct node_call *call, double number)
{
    call->numbers[call->number_count++] = number;
    return number < 0 ? -1 : 0;
}

static int give_json(struct node_call *call, char *json)
{
    call->text = json;
    return json ? 0 : -1;
}

static int give_handle(struct node_call *call, enum node_kind kind, void *pointer)
{
    struct node_handle opened = {.kind = kind, .pointer = pointer};

    if (!pointer)
        return -1;

    struct node_handle *handle = malloc(sizeof(*handle));
    if (!handle) {
        node_handle_close(&opened);
        return fail_for_memory(call);
    }
    *handle = opened;
    LIST_INSERT_HEAD(&call->opened, handle, link);
    return 0;
}

static int copy_text(struct node_call *call, const char *text)
{
    call->text = strdup(text ?: "");
    return call->text ? 0 : fail_for_memory(call);
}

static void free_config(thimble_config **config)
{
    thimble_config_free(*config);
}
#define AUTO_CONFIG __attribute__((cleanup(free_config)))

static thimble_config *make_config(struct node_call *call, const char *const *options)
{
    thimble_config *config = thimble_config_new(ERROR);

    for (; config && options[0] && options[1]; options += 2) {
        if ((strcmp(options[0], "policy") == 0
                 ? thimble_config_load_policy(config, options[1], ERROR)
                 : thimble_config_set(config, options[0], options[1], ERROR)) < 0) {
            thimble_config_free(config);
            return NULL;
        }
    }
    return config;
}

static int call_start(struct node_call *call)
{
    AUTO_CONFIG thimble_config *config = make_config(call, TEXTS(0));

    return config ? give_handle(call, NODE_GUEST, thimble_start(config, NUMBER(1), ERROR)) : -1;
}

static int call_set_rules(struct node_call *call)
{
    AUTO_CONFIG thimble_config *config = make_config(call, TEXTS(1));

    return config ? thimble_set_rules(HANDLE, config, ERROR) : -1;
}

/* Takes the options, the flags, the count, and as many names or none. */
static int call_fork(struct node_call *call)
{
    AUTO_CONFIG thimble_config *config = make_config(call, TEXTS(1));
    size_t count = NUMBER(3);
    const char *const *names = call->arguments[4].size == count ? TEXTS(4) : NULL;

    if (!config)
        return -1;

    thimble_guest **forks = calloc(count, sizeof(thimble_guest *));
    if (!forks)
        return fail_for_memory(call);

    int forked = thimble_fork(HANDLE, config, NUMBER(2), names, count, forks, ERROR);
    int result = forked;
    for (size_t i = 0; forked == 0 && i < count; i++)
        result |= give_handle(call, NODE_GUEST, forks[i]);
    free(forks);
    return result;
}

static int call_exec(struct node_call *call)
{
    thimble_command *command = thimble_command_new(TEXTS(1), ERROR);
    int result = command ? 0 : -1;

    for (const char **options = TEXTS(2); result == 0 && options[0] && options[1]; options += 2)
        result = thimble_command_set(command, options[0], options[1], ERROR);
    if (result == 0)
        result = give_handle(call, NODE_PROCESS, thimble_exec(HANDLE, command, ERROR));
    thimble_command_free(command);
    return result;
}

static int call_close(struct node_call *call)
{
    node_handle_close(call->arguments[0].handle);
    return 0;
}

/* Ends when there may be an event to read, or when it is cancelled. */
static int call_process_await(struct node_call *call)
{
    struct pollfd watched[] = {{thimble_process_fd(HANDLE), POLLIN}, {call->cancel_fd, POLLIN}};

    if (poll(watched, 2, -1) < 0 && errno != EINTR)
        return node_call_fail(call, THIMBLE_ERROR_HOST, "cannot wait for the command: %m");
    return 0;
}

static int call_process_read(struct node_call *call)
{
    size_t length;
    int event = thimble_process_read(HANDLE, BUFFER(1), &length, 0, ERROR);

    return give_number(call, event) < 0 ? -1 : give_number(call, (double)length);
}

static int call_process_status(struct node_call *call)
{
    struct thimble_status status;

    if (thimble_process_status(HANDLE, &status, ERROR) < 0)
        return -1;
    give_number(call, status.code);
    give_number(call, status.signal);
    give_number(call, status.timed_out);
    give_number(call, thimble_process_out_of_memory(HANDLE));
    give_number(call, (double)thimble_process_id(HANDLE));
    return copy_text(call, status.message);
}

static int call_record_read(struct node_call *call)
{
    const char *event;
    int result = thimble_record_read(HANDLE, &event, NUMBER(1), ERROR);

    return give_number(call, result) < 0 ? -1 : copy_text(call, event);
}

/* The functions that are one call of the library: the name, the parameters, and that call. */
#define PLAIN_FUNCTIONS(X)                                                                         \
    X(apply, "gln", give_json(call, thimble_apply(HANDLE, TEXTS(1), NUMBER(2), ERROR)))            \
    X(commit, "gt", give_json(call, thimble_commit(HANDLE, TEXT(1), -1, ERROR)))                   \
    X(copy_in, "gtt", give_number(call, thimble_copy_in(HANDLE, TEXT(1), TEXT(2), ERROR)))         \
    X(copy_out, "gtt", give_number(call, thimble_copy_out(HANDLE, TEXT(1), TEXT(2), ERROR)))       \
    X(detached_kill, "gnn", thimble_detached_kill(HANDLE, NUMBER(1), NUMBER(2), ERROR))            \
    X(detached_list, "g", give_json(call, thimble_detached_list(HANDLE, ERROR)))                   \
    X(detached_watch, "gnn",                                                                       \
      give_handle(call, NODE_PROCESS,                                                              \
                  thimble_detached_watch(HANDLE, NUMBER(1), NUMBER(2), ERROR)))                    \
    X(diff, "gl", give_json(call, thimble_diff(HANDLE, TEXTS(1), ERROR)))                          \
    X(diff_patch, "gln",                                                                           \
      give_number(call, thimble_diff_patch(HANDLE, TEXTS(1), NUMBER(2), ERROR)))                   \
    X(host_port, "gn", give_number(call, thimble_host_port(HANDLE, NUMBER(1), ERROR)))             \
    X(inspect, "g", give_json(call, thimble_inspect(HANDLE, ERROR)))                               \
    X(list_labelled, "l", give_json(call, thimble_list_labelled(TEXTS(0), ERROR)))                 \
    X(migrate_through, "gl",                                                                       \
      give_json(call, thimble_migrate_through(HANDLE, TEXTS(1), STDERR_FILENO, -1, ERROR)))        \
    X(name, "g", copy_text(call, thimble_name(HANDLE)))                                            \
    X(open, "t", give_handle(call, NODE_GUEST, thimble_open(TEXT(0), ERROR)))                      \
    X(pause, "g", thimble_pause(HANDLE, ERROR))                                                    \
    X(process_close_stdin, "p", thimble_process_close_stdin(HANDLE, ERROR))                        \
    X(process_refusals, "p", give_json(call, thimble_process_refusals(HANDLE, ERROR)))             \
    X(process_resize, "pnn", thimble_process_resize(HANDLE, NUMBER(1), NUMBER(2), ERROR))          \
    X(process_signal, "pn", thimble_process_signal(HANDLE, NUMBER(1), ERROR))                      \
    X(process_write, "pb",                                                                         \
      give_number(call, (double)thimble_process_write(HANDLE, BUFFER(1), ERROR)))                  \
    X(record_open, "t", give_handle(call, NODE_RECORD, thimble_record_open(TEXT(0), ERROR)))       \
    X(resume, "g", thimble_resume(HANDLE, ERROR))                                                  \
    X(sleep, "g", thimble_sleep(HANDLE, ERROR))                                                    \
    X(snapshot, "gtn", thimble_snapshot(HANDLE, TEXT(1), NUMBER(2), ERROR))                        \
    X(stats, "g", give_json(call, thimble_stats(HANDLE, ERROR)))                                   \
    X(stop, "g", thimble_stop(HANDLE, ERROR))                                                      \
    X(trim, "g", give_json(call, thimble_trim(HANDLE, ERROR)))                                     \
    X(wake, "g", thimble_wake(HANDLE, ERROR))                                                      \
    X(warning, "gn", copy_text(call, thimble_warning(HANDLE, NUMBER(1))))

#define DEFINE(name, parameters, expression)                                                       \
    static int call_##name(struct node_call *call)                                                 \
    {                                                                                              \
        return expression;                                                                         \
    }
PLAIN_FUNCTIONS(DEFINE)

#define ENTRY(name, parameters, expression) {#name, parameters, call_##name},
static const struct node_function functions[] = {{"close", "h", call_close},
                                                 {"exec", "gll", call_exec},
                                                 {"fork", "glnnl", call_fork},
                                                 {"process_await", "p", call_process_await},
                                                 {"process_read", "pb", call_process_read},
                                                 {"process_status", "p", call_process_status},
                                                 {"record_read", "rn", call_record_read},
                                                 {"set_rules", "gl", call_set_rules},
                                                 {"start", "ln", call_start},
                                                 PLAIN_FUNCTIONS(ENTRY)};

const struct node_function *node_function_find(const char *name)
{
    for (size_t i = 0; i < sizeof(functions) / sizeof(functions[0]); i++) {
        if (strcmp(functions[i].name, name) == 0)
            return &functions[i];
    }
    return NULL;
}
