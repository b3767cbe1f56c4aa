#include "vmm/fatal.h"

#include "base/io.h"
#include "base/sync.h"
#include "jail/jail_thread.h"

#include <linux/futex.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#define MESSAGE_BYTES 256
#define CLEAN_UP_S    5

static const int fatal_signals[] = {SIGSYS, SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};

static struct {
    int control_fd;
    void (*finish)(void *context);
    void *context;
    atomic_flag claimed;
    _Atomic(enum ending) ending;
    char message[MESSAGE_BYTES];
} fatal;

static _Thread_local const char *thread_name; /* NULL on the control thread. */

void fatal_name_thread(const char *name)
{
    thread_name = name;
    prctl(PR_SET_NAME, name);
}

enum ending fatal_ending(const char **message)
{
    *message = fatal.message;
    return fatal.ending;
}

void fatal_fail(enum ending ending, const char *format, ...)
{
    if (!atomic_flag_test_and_set(&fatal.claimed)) {
        int used = snprintf(fatal.message, MESSAGE_BYTES, "thread %s ", thread_name ?: "control");
        va_list arguments;

        va_start(arguments, format);
        vsnprintf(fatal.message + used, MESSAGE_BYTES - (size_t)used, format, arguments);
        va_end(arguments);
        fatal.ending = ending;
        if (!thread_name && fatal.finish)
            fatal.finish(fatal.context);
        event_signal(fatal.control_fd);
    }

    uint32_t never_woken = 0;
    syscall(SYS_futex, &never_woken, FUTEX_WAIT_PRIVATE, 0, &(struct timespec){CLEAN_UP_S}, NULL,
            0);
    char line[MESSAGE_BYTES + sizeof("thimble-vmm: \n")];
    write_full(STDERR_FILENO, line,
               (size_t)snprintf(line, sizeof(line), "thimble-vmm: %s\n", fatal.message));
    _exit(fatal.ending == ENDING_SECCOMP ? EXIT_SECCOMP : EXIT_HOST_ERROR);
}

static void on_fatal_signal(int number, siginfo_t *info, void *context)
{
    (void)context;
    if (number == SIGSYS && info->si_code > 0)
        fatal_fail(ENDING_SECCOMP, "broke its seccomp filter: it called %s (%d)",
                   jail_call_name(info->si_syscall), info->si_syscall);
    if (number == SIGBUS)
        fatal_fail(ENDING_HOST_ERROR, "got SIGBUS: was the snapshot's memory file cut short?");
    fatal_fail(ENDING_HOST_ERROR, "got SIG%s", sigabbrev_np(number));
}

/* The linker sends assert() here: the C library's would map memory, and be blamed for that. */
// NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
_Noreturn void __wrap___assert_fail(const char *test, const char *file, unsigned line,
                                    const char *function);

// NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
void __wrap___assert_fail(const char *test, const char *file, unsigned line, const char *function)
{
    fatal_fail(ENDING_HOST_ERROR, "met a bug: %s is false in %s, %s:%u", test, function, file,
               line);
}

void fatal_install(int control_fd, void (*finish)(void *context), void *context)
{
    struct sigaction action = {.sa_sigaction = on_fatal_signal, .sa_flags = SA_SIGINFO};

    fatal.control_fd = control_fd;
    fatal.finish = finish;
    fatal.context = context;
    for (size_t i = 0; i < ARRAY_SIZE(fatal_signals); i++)
        sigaction(fatal_signals[i], &action, NULL);
}
