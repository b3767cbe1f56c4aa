/*
 * The add-on that src/library.ts loads. It calls the functions of node_calls.c:
 *
 *     call(name, arguments)         at once, for those that never wait
 *     begin(name, arguments, id)    on a thread of its own, and returns a promise
 *     cancel(id)
 *
 * The outcome is {code, text, numbers}. With a code other than 0, the text is the error. A handle
 * is a number, and its user closes it only when no call on it is under way. libuv's pool is not
 * used: it has four threads, and a call may wait for hours.
 *
 * Only run_job() leaves JavaScript's thread.
 */
#include "sdk/node/addon/node_calls.h"

#include <errno.h>
#include <limits.h>
#include <node_api.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define FUNCTION_NAME_BYTES 32

struct node_job {
    LIST_ENTRY(node_job) link;
    const struct node_function *function;
    struct node_call call;
    int result;
    int64_t id;
    pthread_t thread;
    napi_threadsafe_function mailbox;
    napi_deferred promise;
};

/* The main thread and each worker have their own. */
struct node_addon {
    LIST_HEAD(, node_job) jobs;
    struct node_handles handles; /* The newest first, so a process comes before its guest. */
    long long last_handle_id;
    napi_threadsafe_function mailbox; /* It keeps the event loop alive while there are jobs. */
};

static struct node_addon *take_parameters(napi_env env, napi_callback_info info, size_t count,
                                          napi_value *values)
{
    void *addon = NULL;

    napi_get_cb_info(env, info, &count, values, NULL, &addon);
    return addon;
}

/* The texts come as one buffer, each followed by a NUL. */
static int take_texts(struct node_call *call, struct node_argument *argument, const char *bytes,
                      size_t size)
{
    size_t count = 0;

    for (size_t i = 0; i < size; i++)
        count += bytes[i] == '\0';
    argument->text = calloc(size + 1, 1);
    argument->texts = calloc(count + 1, sizeof(char *));
    if (!argument->text || !argument->texts)
        return node_call_fail(call, THIMBLE_ERROR_HOST, "out of memory");

    const char *text = size ? memcpy(argument->text, bytes, size) : "";
    for (; argument->size < count; text += strlen(text) + 1)
        argument->texts[argument->size++] = text;
    return 0;
}

static int take_argument(napi_env env, struct node_addon *addon, struct node_call *call,
                         enum node_kind kind, napi_value value, struct node_argument *argument)
{
    double number;

    if (kind == NODE_TEXT || kind == NODE_TEXTS || kind == NODE_BUFFER) {
        void *bytes;
        size_t size;

        if (napi_get_buffer_info(env, value, &bytes, &size) != napi_ok)
            return node_call_fail(call, THIMBLE_ERROR_INVALID, "an argument must be a text");
        if (kind != NODE_BUFFER)
            return take_texts(call, argument, bytes, size);
        argument->buffer = bytes;
        argument->size = size;
        return 0;
    }
    if (napi_get_value_double(env, value, &number) != napi_ok)
        number = -1;
    if (kind == NODE_NUMBER) {
        if (!(number >= 0 && number <= INT_MAX) || number != (int)number)
            return node_call_fail(call, THIMBLE_ERROR_INVALID,
                                  "an argument must be a whole number from 0 to %d", INT_MAX);
        argument->number = (int)number;
        return 0;
    }
    LIST_FOREACH (argument->handle, &addon->handles, link) {
        if ((double)argument->handle->id == number &&
            (kind == NODE_ANY_HANDLE || kind == argument->handle->kind))
            return 0;
    }
    return node_call_fail(call, THIMBLE_ERROR_ENDED, "this was closed");
}

static int prepare_job(napi_env env, struct node_addon *addon, struct node_job *job,
                       napi_value name_value, napi_value arguments)
{
    char name[FUNCTION_NAME_BYTES] = "";

    job->call.cancel_fd = -1;
    napi_get_value_string_utf8(env, name_value, name, sizeof(name), NULL);
    job->function = node_function_find(name);
    if (!job->function)
        return node_call_fail(&job->call, THIMBLE_ERROR_HOST,
                              "the add-on lacks %s; install the package again", name);
    for (uint32_t i = 0; job->function->parameters[i]; i++) {
        napi_value value = NULL;

        napi_get_element(env, arguments, i, &value);
        if (take_argument(env, addon, &job->call, job->function->parameters[i], value,
                          &job->call.arguments[i]) < 0)
            return -1;
    }
    return 0;
}

/* Keeps the handles that the call has opened, forgets one that it has closed, and frees the rest.
 */
static void clear_job(struct node_addon *addon, struct node_job *job)
{
    struct node_call *call = &job->call;
    struct node_handle *handle = call->arguments[0].handle;

    if (handle && !handle->pointer) {
        LIST_REMOVE(handle, link);
        free(handle);
    }
    while ((handle = LIST_FIRST(&call->opened))) {
        LIST_REMOVE(handle, link);
        LIST_INSERT_HEAD(&addon->handles, handle, link);
    }
    for (size_t i = 0; i < NODE_ARGUMENTS_MAX; i++) {
        free(call->arguments[i].text);
        free(call->arguments[i].texts);
    }
    free(call->text);
    if (call->cancel_fd >= 0)
        close(call->cancel_fd);
}

static napi_value make_number(napi_env env, double number)
{
    napi_value value = NULL;

    napi_create_double(env, number, &value);
    return value;
}

/* Node's functions fail here only in a worker that is being ended, where nobody needs a result. */
static napi_value conclude_job(napi_env env, struct node_addon *addon, struct node_job *job)
{
    struct node_call *call = &job->call;
    napi_value outcome = NULL, text = NULL, numbers = NULL;
    bool failed = job->result < 0;
    struct node_handle *handle;
    uint32_t count = 0;

    napi_create_array(env, &numbers);
    for (; count < call->number_count; count++)
        napi_set_element(env, numbers, count, make_number(env, call->numbers[count]));
    LIST_FOREACH (handle, &call->opened, link) {
        handle->id = ++addon->last_handle_id;
        napi_set_element(env, numbers, count++, make_number(env, (double)handle->id));
    }
    napi_create_string_utf8(env, failed ? call->error.message : call->text ?: "", NAPI_AUTO_LENGTH,
                            &text);
    napi_create_object(env, &outcome);
    napi_set_named_property(env, outcome, "code", make_number(env, failed ? call->error.code : 0));
    napi_set_named_property(env, outcome, "text", text);
    napi_set_named_property(env, outcome, "numbers", numbers);
    clear_job(addon, job);
    return outcome;
}

static napi_value call_now(napi_env env, napi_callback_info info)
{
    napi_value values[2] = {0};
    struct node_addon *addon = take_parameters(env, info, 2, values);
    struct node_job job = {0};

    job.result = prepare_job(env, addon, &job, values[0], values[1]);
    if (job.result == 0)
        job.result = job.function->run(&job.call);
    return conclude_job(env, addon, &job);
}

static void *run_job(void *argument)
{
    struct node_job *job = argument;

    thimble_set_cancel_fd(job->call.cancel_fd);
    job->result = job->function->run(&job->call);
    napi_call_threadsafe_function(job->mailbox, job, napi_tsfn_nonblocking);
    return NULL;
}

static int start_thread(struct node_job *job)
{
    job->call.cancel_fd = eventfd(0, EFD_CLOEXEC);
    if (job->call.cancel_fd < 0)
        return node_call_fail(&job->call, THIMBLE_ERROR_HOST,
                              "cannot create an eventfd: %m; raise the limit (ulimit -n)");
    if ((errno = pthread_create(&job->thread, NULL, run_job, job)))
        return node_call_fail(&job->call, THIMBLE_ERROR_HOST,
                              "cannot start a thread: %m; raise the limit on processes (ulimit "
                              "-u, or the cgroup's pids.max)");
    return 0;
}

static void settle_job(napi_env env, struct node_addon *addon, struct node_job *job)
{
    napi_resolve_deferred(env, job->promise, conclude_job(env, addon, job));
    free(job);
}

static napi_value begin_job(napi_env env, napi_callback_info info)
{
    napi_value values[3] = {0}, promise = NULL;
    struct node_addon *addon = take_parameters(env, info, 3, values);
    struct node_job *job = calloc(1, sizeof(*job));

    if (!job || napi_create_promise(env, &job->promise, &promise) != napi_ok) {
        free(job);
        napi_throw_error(env, NULL, "out of memory");
        return NULL;
    }
    napi_get_value_int64(env, values[2], &job->id);
    job->mailbox = addon->mailbox;
    if (prepare_job(env, addon, job, values[0], values[1]) < 0 || start_thread(job) < 0) {
        job->result = -1;
        settle_job(env, addon, job);
    } else {
        LIST_INSERT_HEAD(&addon->jobs, job, link);
        napi_ref_threadsafe_function(env, addon->mailbox);
    }
    return promise;
}

/* With no `env`, end_all() has already freed the job. */
static void receive_job(napi_env env, napi_value unused, void *context, void *data)
{
    struct node_addon *addon = context;
    struct node_job *job = data;

    (void)unused;
    if (!env)
        return;
    pthread_join(job->thread, NULL);
    LIST_REMOVE(job, link);
    if (LIST_EMPTY(&addon->jobs))
        napi_unref_threadsafe_function(env, addon->mailbox);
    settle_job(env, addon, job);
}

static napi_value cancel_job(napi_env env, napi_callback_info info)
{
    napi_value value = NULL;
    struct node_addon *addon = take_parameters(env, info, 1, &value);
    struct node_job *job;
    int64_t id = -1;

    napi_get_value_int64(env, value, &id);
    LIST_FOREACH (job, &addon->jobs, link) {
        if (job->id == id)
            eventfd_write(job->call.cancel_fd, 1);
    }
    return NULL;
}

/* A worker's guests must end with it, though its process lives on. */
static void end_all(void *context)
{
    struct node_addon *addon = context;
    struct node_handle *handle;
    struct node_job *job;

    LIST_FOREACH (job, &addon->jobs, link) {
        eventfd_write(job->call.cancel_fd, 1);
    }
    while ((job = LIST_FIRST(&addon->jobs))) {
        LIST_REMOVE(job, link);
        pthread_join(job->thread, NULL);
        clear_job(addon, job);
        free(job);
    }
    while ((handle = LIST_FIRST(&addon->handles))) {
        LIST_REMOVE(handle, link);
        node_handle_close(handle);
        free(handle);
    }
    free(addon);
}

NAPI_MODULE_INIT()
{
    struct node_addon *addon = calloc(1, sizeof(*addon));
    const napi_property_descriptor methods[] = {
        {.utf8name = "call", .method = call_now, .data = addon},
        {.utf8name = "begin", .method = begin_job, .data = addon},
        {.utf8name = "cancel", .method = cancel_job, .data = addon},
    };
    napi_value name = NULL;

    napi_create_string_utf8(env, "thimble", NAPI_AUTO_LENGTH, &name);
    if (!addon || napi_create_threadsafe_function(env, NULL, NULL, name, 0, 1, NULL, NULL, addon,
                                                  receive_job, &addon->mailbox) != napi_ok) {
        free(addon);
        napi_throw_error(env, NULL, "out of memory");
        return NULL;
    }
    napi_unref_threadsafe_function(env, addon->mailbox);
    /* Hooks run newest first, so the threads are gone before Node closes the mailbox. */
    napi_add_env_cleanup_hook(env, end_all, addon);
    napi_define_properties(env, exports, sizeof(methods) / sizeof(methods[0]), methods);
    return exports;
}
