#include "host/cli/attach.h"

#include <jansson.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <termios.h>

/* A command may ignore what it is sent, but it must not be able to hold on to its caller. */
#define GRACE_S          10
#define INTERRUPTS_LIMIT 3

struct attached {
    thimble_process *process;
    int signal_fd;
    int stop_signal;   /* What the command gets in place of SIGTERM. */
    int ending_signal; /* The last that asked this process to end. */
    unsigned interrupts;
};

static struct winsize terminal_size(void)
{
    struct winsize size;

    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (ioctl(fd, TIOCGWINSZ, &size) == 0 && size.ws_col > 0)
            return size;
    }
    return (struct winsize){.ws_row = 24, .ws_col = 80};
}

static int apply_flag(thimble_command *command, const struct given *flag,
                      struct thimble_error *error)
{
    char size_text[16];

    if (strcmp(flag->name, "interactive") == 0)
        return thimble_command_set(command, "stdin", "true", error);
    if (strcmp(flag->name, "tty") == 0) {
        struct winsize size = terminal_size();

        snprintf(size_text, sizeof(size_text), "%ux%u", size.ws_col, size.ws_row);
        return thimble_command_set(command, "terminal", size_text, error);
    }
    if (flag->for_guest || strcmp(flag->name, "policy") == 0 ||
        strcmp(flag->name, "no-entrypoint") == 0)
        return 0;
    return thimble_command_set(command, flag->name, flag->value, error);
}

thimble_command *attach_prepare(const struct invocation *invocation, bool with_entrypoint)
{
    struct thimble_error error;
    thimble_command *command = thimble_command_new((const char **)invocation->command, &error);
    int result = command ? 0 : -1;

    if (result == 0 && with_entrypoint)
        result = thimble_command_set(command, "entrypoint", "true", &error);
    for (size_t i = 0; i < invocation->flag_count && result == 0; i++)
        result = apply_flag(command, &invocation->flags[i], &error);
    if (result == 0)
        return command;
    report(&error);
    thimble_command_free(command);
    return NULL;
}

/* What nohup or a shell has set to be ignored stays so. */
static int catch_signals(sigset_t *before)
{
    static const int passed[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
    sigset_t caught;

    sigemptyset(&caught);
    sigaddset(&caught, SIGALRM);
    for (size_t i = 0; i < ARRAY_SIZE(passed); i++) {
        struct sigaction action;

        if (sigaction(passed[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&caught, passed[i]);
    }
    sigprocmask(SIG_BLOCK, &caught, before);
    return signalfd(-1, &caught, SFD_CLOEXEC);
}

/* Returns false when the command is to be given up. */
static bool pass_signal(struct attached *attached, bool has_terminal)
{
    struct signalfd_siginfo info;

    if (read(attached->signal_fd, &info, sizeof(info)) != sizeof(info))
        return true;

    int number = (int)info.ssi_signo;
    if (number == SIGALRM) {
        attached->ending_signal = attached->ending_signal ? attached->ending_signal : SIGALRM;
        return false;
    }
    if (number == SIGWINCH) {
        struct winsize size = terminal_size();

        if (has_terminal)
            thimble_process_resize(attached->process, size.ws_col, size.ws_row, NULL);
        return true;
    }

    thimble_process_signal(attached->process, number == SIGTERM ? attached->stop_signal : number,
                           NULL);
    if (number == SIGUSR1 || number == SIGUSR2)
        return true;
    attached->ending_signal = number;
    if (number == SIGTERM || number == SIGHUP) {
        unsigned left_s = alarm(0);
        alarm(left_s ? left_s : GRACE_S);
    }
    return ++attached->interrupts < INTERRUPTS_LIMIT;
}

static int relay(struct attached *attached, bool has_terminal, struct thimble_status *status,
                 struct thimble_error *error)
{
    int result;

    do {
        result = thimble_process_relay(attached->process, STDIN_FILENO, STDOUT_FILENO,
                                       STDERR_FILENO, attached->signal_fd, status, error);
    } while (result == 0 && pass_signal(attached, has_terminal));
    return result;
}

static bool make_raw(struct termios *before)
{
    if (tcgetattr(STDIN_FILENO, before) < 0)
        return false;

    struct termios raw = *before;
    cfmakeraw(&raw);
    return tcsetattr(STDIN_FILENO, TCSANOW, &raw) == 0;
}

static void print_id(thimble_process *process)
{
    unsigned long long id = thimble_process_id(process);

    if (id)
        printf("%llu\n", id);
    else
        complain("warning: the command runs, but has no ID and its output is not kept, because "
                 "the guest comes from a snapshot of an earlier release");
}

static void tell_refusals(thimble_process *process)
{
    AUTO_FREE char *text = thimble_process_refusals(process, NULL);
    json_auto_t *messages = text ? json_loads(text, 0, NULL) : NULL;

    for (size_t i = 0; i < json_array_size(messages); i++)
        complain("%s", json_string_value(json_array_get(messages, i)));
}

int attach_and_wait(thimble_guest *guest, const thimble_command *command,
                    const struct invocation *invocation, bool is_main)
{
    bool has_terminal = invocation_flag(invocation, "tty") != NULL;
    struct thimble_status status;
    struct thimble_error error;
    struct termios terminal;
    sigset_t signals;

    struct attached attached = {thimble_exec(guest, command, &error)};
    if (!attached.process)
        return report(&error);

    attached.stop_signal = is_main ? thimble_process_stop_signal(attached.process) : SIGTERM;
    attached.signal_fd = catch_signals(&signals);
    bool raw = has_terminal && invocation_flag(invocation, "interactive") && make_raw(&terminal);
    int result = relay(&attached, has_terminal, &status, &error);
    if (raw)
        tcsetattr(STDIN_FILENO, TCSANOW, &terminal);
    if (result > 0 && status.code == 0 && invocation_flag(invocation, "detach"))
        print_id(attached.process);
    tell_refusals(attached.process);
    thimble_process_close(attached.process);
    if (attached.ending_signal)
        alarm(0);
    else
        sigprocmask(SIG_SETMASK, &signals, NULL);
    close_fd(&attached.signal_fd);

    if (result < 0)
        return report(&error);
    if (result == 0)
        return 128 + attached.ending_signal;
    if (status.message[0])
        complain("%s", status.message);
    return status.code;
}
