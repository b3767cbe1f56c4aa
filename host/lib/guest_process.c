#include "host/lib/guest_process.h"

#include "host/common/deadline.h"
#include "host/lib/command_spec.h"
#include "host/lib/guest_config.h"
#include "host/lib/notes.h"

#include <signal.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

static int watch(const thimble_process *process, int operation, int fd, uint32_t events)
{
    return epoll_ctl(process->poll_fd, operation, fd, &(struct epoll_event){.events = events});
}

/* Sends what is queued. If some is left, or a writer waits for room, poll_fd tells of room. */
static void flush(thimble_process *process)
{
    struct exchange *exchange = &process->exchange;
    bool waits = exchange_flush(exchange) || (exchange->writer_waits && exchange->credit > 0);

    if (waits != process->watches_output)
        watch(process, EPOLL_CTL_MOD, process->exchange.fd, EPOLLIN | (waits ? EPOLLOUT : 0));
    process->watches_output = waits;
}

/* Makes poll_fd readable from that time on. */
static int set_timer(thimble_process *process, uint64_t time_ns)
{
    struct itimerspec timer = {.it_value = timespec_of(time_ns)};

    if (process->timer_fd < 0) {
        process->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
        if (process->timer_fd < 0 || watch(process, EPOLL_CTL_ADD, process->timer_fd, EPOLLIN) < 0)
            return -1;
    }
    return timerfd_settime(process->timer_fd, TFD_TIMER_ABSTIME, &timer, NULL);
}

static int open_poll_fd(thimble_process *process, struct error *err)
{
    process->poll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (process->poll_fd < 0 || watch(process, EPOLL_CTL_ADD, process->exchange.fd, EPOLLIN) < 0)
        return error_host(err, "cannot watch the command: %m");
    if (process->deadline_ns != NEVER_NS && set_timer(process, process->deadline_ns) < 0)
        return error_host(err, "cannot time the command: %m");
    return 0;
}

/* Takes over the attachment, also when it fails. */
static thimble_process *new_process(const thimble_guest *guest, struct attachment *attachment,
                                    uint64_t own_deadline_ns, struct error *err)
{
    thimble_process *process = malloc(sizeof(*process));

    if (!process) {
        attachment_close(attachment);
        error_memory(err);
        return NULL;
    }
    memset(process, 0, offsetof(thimble_process, exchange));
    pthread_mutex_init(&process->lock, NULL);
    process->guest = guest;
    process->poll_fd = process->timer_fd = -1;
    process->deadline_ns = min_u64(own_deadline_ns, attachment->deadline_ns);
    process->deadline_is_guests = attachment->deadline_ns <= own_deadline_ns;
    process->attachment = *attachment;
    exchange_init(&process->exchange, attachment->fd);
    process->exchange.greeting.due = attachment->greeting;
    if (open_poll_fd(process, err) == 0)
        return process;
    thimble_process_close(process);
    return NULL;
}

thimble_process *process_watch(const thimble_guest *guest, struct wire_buffer *request,
                               struct attachment *attachment, struct error *err)
{
    thimble_process *process = new_process(guest, attachment, NEVER_NS, err);

    if (!process) {
        wire_buffer_free(request);
        return NULL;
    }
    process->exchange.watches = true;
    process->exchange.outgoing = *request;
    flush(process);
    return process;
}

thimble_process *process_start(const thimble_guest *guest, const thimble_command *command,
                               struct attachment *attachment, struct error *err)
{
    uint64_t own_deadline_ns = command->timeout_ms ? deadline_after(command->timeout_ms) : NEVER_NS;
    thimble_process *process = new_process(guest, attachment, own_deadline_ns, err);

    if (!process)
        return NULL;

    struct exchange *exchange = &process->exchange;
    exchange->detached = command->detach;
    exchange->stdin_open = command->pass_stdin;
    if (command_encode(command, &attachment->defaults, &exchange->outgoing, err) < 0) {
        thimble_process_close(process);
        return NULL;
    }

    struct frame request = buffered_frame(&exchange->outgoing);
    const char *program = frame_text(&request, "arg");
    text_sanitize(process->program, sizeof(process->program), program, strlen(program));
    note_command(attachment, &request);
    flush(process);
    return process;
}

/* A command whose time passed while the guest was still starting, falling asleep or waking. */
static thimble_process *start_too_late(const thimble_guest *guest, const thimble_command *command,
                                       struct error *err)
{
    struct attachment nothing = {socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), -1,
                                 .deadline_ns = NEVER_NS};
    thimble_process *process = process_start(guest, command, &nothing, err);

    if (process)
        process_time_out(process);
    return process;
}

thimble_process *thimble_exec(thimble_guest *guest, const thimble_command *command,
                              struct thimble_error *error)
{
    uint64_t deadline_ns = command->timeout_ms ? deadline_after(command->timeout_ms) : NEVER_NS;
    thimble_process *process = NULL;
    struct attachment attachment;
    struct error err;

    if (guest_attach(guest, deadline_ns, &attachment, &err) == 0) {
        process = process_start(guest, command, &attachment, &err);
    } else {
        bool is_late = error_code(&err) == THIMBLE_ERROR_BUSY && deadline_passed(deadline_ns);

        attachment_close(&attachment);
        process = is_late ? start_too_late(guest, command, &err) : NULL;
    }
    if (!process)
        error_export(&err, error);
    return process;
}

void thimble_process_close(thimble_process *process)
{
    if (!process)
        return;
    attachment_close(&process->attachment);
    close_fd(&process->poll_fd);
    close_fd(&process->timer_fd);
    wire_buffer_free(&process->exchange.outgoing);
    pthread_mutex_destroy(&process->lock);
    free(process->relay);
    free(process);
}

int thimble_process_fd(const thimble_process *process)
{
    return process->poll_fd;
}

static void note_outcome(const thimble_process *process)
{
    const struct exchange *exchange = &process->exchange;

    if (process->failed)
        note_failure(&process->attachment, &process->failure);
    else if (exchange->detached && exchange->started)
        note_detached(&process->attachment, exchange->id);
    else
        note_exit_status(&process->attachment, &exchange->status, exchange->out_of_memory);
}

/* Kills the command if it runs, leaves poll_fd readable for good, and lets the guest sleep. */
static void hang_up(thimble_process *process)
{
    if (process->attachment.wants_notes && !process->exchange.watches)
        note_outcome(process);
    process->attachment.wants_notes = false;
    shutdown(process->exchange.fd, SHUT_RDWR);
    if (process->explained_by_ns)
        watch(process, EPOLL_CTL_ADD, process->exchange.fd, EPOLLIN);
    if (process->attachment.token_fd >= 0)
        shutdown(process->attachment.token_fd, SHUT_RDWR);
    close_fd(&process->attachment.token_fd);
}

static void time_out(thimble_process *process)
{
    exchange_finish(&process->exchange, EXIT_TIMED_OUT, 0,
                    process->deadline_is_guests ? "the guest reached its time limit"
                                                : "the command reached its time limit");
    process->exchange.status.timed_out = 1;
}

void process_time_out(thimble_process *process)
{
    pthread_mutex_lock(&process->lock);
    time_out(process);
    hang_up(process);
    pthread_mutex_unlock(&process->lock);
}

void process_cut_short(thimble_process *process, int signal_number)
{
    pthread_mutex_lock(&process->lock);
    exchange_finish(&process->exchange, 128 + signal_number, signal_number, "");
    hang_up(process);
    pthread_mutex_unlock(&process->lock);
}

/*
 * A connection mostly breaks because the guest has ended, and the keeper says why a moment later.
 * Returns whether that may still come. Meanwhile poll_fd watches the keeper and not the connection.
 */
static bool awaits_explanation(thimble_process *process)
{
    if (!process->explained_by_ns) {
        process->explained_by_ns =
            min_u64(deadline_after(EXPLANATION_TIMEOUT_MS), process->deadline_ns);
        if (set_timer(process, process->explained_by_ns) < 0 ||
            watch(process, EPOLL_CTL_ADD, process->guest->fd, EPOLLIN) < 0)
            return false;
        watch(process, EPOLL_CTL_DEL, process->exchange.fd, 0);
    }
    return !deadline_passed(process->explained_by_ns) && !readable_by(process->guest->fd, 0);
}

static void tell_out_of_memory(const thimble_process *process, const char *program)
{
    struct wire_buffer message = {0};

    control_begin(&message, CONTROL_OUT_OF_MEMORY);
    wire_add_text(&message, "command", program);
    control_send(process->attachment.token_fd, &message, NULL, 0, MSG_DONTWAIT);
}

/* The keeper writes the guest's events. */
static void tell_keeper(thimble_process *process)
{
    struct exchange *exchange = &process->exchange;

    for (unsigned i = 0; i < exchange->earlier_victim_count; i++)
        tell_out_of_memory(process, exchange->earlier_victims[i]);
    exchange->earlier_victim_count = 0;
    if (exchange->out_of_memory && !exchange->watches)
        tell_out_of_memory(process, process->program);
}

/* With the lock held. */
static int next_event(thimble_process *process, void *buffer, size_t size, size_t *length)
{
    struct exchange *exchange = &process->exchange;

    if (process->failed)
        return -1;
    if (exchange->exited)
        return THIMBLE_EVENT_EXIT;

    int event = exchange_step(exchange, buffer, size, length, &process->failure);
    tell_keeper(process);
    if (!process->explained_by_ns && deadline_passed(process->deadline_ns)) {
        /* Nothing more comes in, but what has come is still read: it may have ended in time. */
        shutdown(exchange->fd, SHUT_RDWR);
        /* The end of the guest's lifetime kills the command, which is a timeout too. */
        if (event < 0 || (exchange->exited && exchange->status.signal == SIGKILL)) {
            time_out(process);
            event = THIMBLE_EVENT_EXIT;
        }
    }
    if (event < 0 && exchange->broken && process->guest) {
        if (awaits_explanation(process))
            return THIMBLE_EVENT_NONE;
        guest_explain(process->guest, 0, &process->failure);
    }
    process->failed = event < 0;
    if (process->failed || exchange->exited)
        hang_up(process);
    else
        flush(process);
    return event;
}

int thimble_process_read(thimble_process *process, void *buffer, size_t size, size_t *length,
                         int timeout_ms, struct thimble_error *error)
{
    uint64_t deadline_ns = deadline_of_timeout(timeout_ms);
    struct error err;
    int event;

    *length = 0;
    if (size == 0) {
        error_set(&err, ERROR_CONFIG, "the buffer has no room");
        return error_export(&err, error);
    }
    do {
        pthread_mutex_lock(&process->lock);
        event = next_event(process, buffer, size, length);
        if (event < 0)
            error_export(&process->failure, error);
        pthread_mutex_unlock(&process->lock);
    } while (event == THIMBLE_EVENT_NONE && !deadline_passed(deadline_ns) &&
             readable_by(process->poll_fd, deadline_ns));
    return event;
}

int thimble_process_status(thimble_process *process, struct thimble_status *status,
                           struct thimble_error *error)
{
    struct error err;
    int result = 0;

    pthread_mutex_lock(&process->lock);
    if (process->failed)
        result = error_export(&process->failure, error);
    else if (process->exchange.exited)
        *status = process->exchange.status;
    else if (error_busy(&err, "the command has not ended; read until THIMBLE_EVENT_EXIT"))
        result = error_export(&err, error);
    pthread_mutex_unlock(&process->lock);
    return result;
}

int thimble_process_out_of_memory(thimble_process *process)
{
    pthread_mutex_lock(&process->lock);
    bool out_of_memory = process->exchange.out_of_memory;
    pthread_mutex_unlock(&process->lock);
    return out_of_memory;
}

unsigned long long thimble_process_id(thimble_process *process)
{
    pthread_mutex_lock(&process->lock);
    uint64_t id = process->exchange.id;
    pthread_mutex_unlock(&process->lock);
    return id;
}

unsigned long long thimble_process_dropped_bytes(thimble_process *process)
{
    pthread_mutex_lock(&process->lock);
    uint64_t dropped_bytes = process->exchange.dropped_bytes;
    pthread_mutex_unlock(&process->lock);
    return dropped_bytes;
}

int thimble_process_stop_signal(const thimble_process *process)
{
    uint64_t number = frame_number(&process->attachment.defaults, "stop_signal", 0);

    return number > 0 && number < NSIG ? (int)number : SIGTERM;
}

/* Sends what was queued under the lock, and gives that up. */
static int send_and_unlock(thimble_process *process, struct thimble_error *error)
{
    struct error err;
    int result = 0;

    if (process->failed)
        result = error_export(&process->failure, error);
    else if (process->exchange.outgoing.failed && error_memory(&err))
        result = error_export(&err, error);
    else
        flush(process);
    pthread_mutex_unlock(&process->lock);
    return result;
}

ssize_t thimble_process_write(thimble_process *process, const void *data, size_t length,
                              struct thimble_error *error)
{
    struct error err;

    pthread_mutex_lock(&process->lock);
    if (!process->exchange.stdin_open) {
        pthread_mutex_unlock(&process->lock);
        error_set(&err, ERROR_CONFIG,
                  "the command's input is closed; set \"stdin\" to keep it open");
        return error_export(&err, error);
    }
    size_t taken = exchange_write(&process->exchange, data, length);
    return send_and_unlock(process, error) < 0 ? -1 : (ssize_t)taken;
}

int thimble_process_close_stdin(thimble_process *process, struct thimble_error *error)
{
    pthread_mutex_lock(&process->lock);
    if (process->exchange.stdin_open)
        wire_begin(&process->exchange.outgoing, FRAME_STDIN_END);
    process->exchange.stdin_open = process->exchange.writer_waits = false;
    return send_and_unlock(process, error);
}

int thimble_process_signal(thimble_process *process, int signal_number, struct thimble_error *error)
{
    struct error err;

    if (signal_number <= 0 || signal_number >= NSIG) {
        error_set(&err, ERROR_CONFIG, "there is no signal %d", signal_number);
        return error_export(&err, error);
    }
    pthread_mutex_lock(&process->lock);
    wire_begin(&process->exchange.outgoing, FRAME_SIGNAL);
    wire_add_number(&process->exchange.outgoing, "signal", (uint64_t)signal_number);
    return send_and_unlock(process, error);
}

int thimble_process_resize(thimble_process *process, unsigned columns, unsigned rows,
                           struct thimble_error *error)
{
    pthread_mutex_lock(&process->lock);
    wire_begin(&process->exchange.outgoing, FRAME_RESIZE);
    wire_add_number(&process->exchange.outgoing, "columns", min_u64(columns, UINT16_MAX));
    wire_add_number(&process->exchange.outgoing, "rows", min_u64(rows, UINT16_MAX));
    return send_and_unlock(process, error);
}
