/* thimble-vmm, as a user starts it; and the kernel arguments that the peers take from it. */
#include "host/common/values.h"
#include "tools/bench/arch/bench_arch.h"
#include "tools/bench/monitors/monitor_driver.h"
#include "tools/bench/monitors/monitor_socket.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* A log that holds every initcall, at the addresses of System.map. */
#define INITCALL_CMDLINE "initcall_debug log_buf_len=1M nokaslr "

static bool is_for_thimble_only(const char *word)
{
    static const char *const prefixes[] = {"console=", "reboot=", "panic=", "8250.", "earlycon"};

    for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++) {
        if (skip_prefix(word, prefixes[i]))
            return true;
    }
    return false;
}

void peer_cmdline(const struct launch *launch, const char *own, char cmdline[CMDLINE_BYTES])
{
    size_t length = (size_t)snprintf(cmdline, CMDLINE_BYTES, "%s%s",
                                     launch->with_initcalls ? INITCALL_CMDLINE : "", own);

    for (const char *word = launch->subject->relative->cmdline; *word && length < CMDLINE_BYTES;) {
        size_t word_length = strcspn(word, " ");

        if (word_length > 0 && !is_for_thimble_only(word))
            length += (size_t)snprintf(cmdline + length, CMDLINE_BYTES - length, " %.*s",
                                       (int)word_length, word);
        word += word_length + (word[word_length] == ' ');
    }
}

static void add_machine(struct launch *launch)
{
    const struct bench_case *subject = launch->subject;
    const struct plan *plan = subject->plan;
    struct shell_words *command = &launch->command;
    /* A kernel that Firecracker can boot too has a driver for its UART. */
    const char *no_uart = plan_has_other_monitors(plan) ? architecture.no_uart_cmdline : "";

    command_add_flag(command, "--kernel", "%s", subject->kernel->path);
    if (plan->benchmark == BENCHMARK_FIRST_INSTRUCTION)
        command_add_words(command, "--early-console");
    else
        command_add_flag(command, "--initrd", "%s", plan->initrd);
    command_add_flag(command, "--cpus", "%" PRIu64, subject->cpus);
    command_add_flag(command, "--memory", "%" PRIu64 "M", subject->memory_bytes / MIB);
    if (launch->with_initcalls || no_uart[0] || plan->cmdline[0])
        command_add_flag(command, "--cmdline", "%s%s%s%s",
                         launch->with_initcalls ? INITCALL_CMDLINE : "", no_uart,
                         no_uart[0] && plan->cmdline[0] ? " " : "", plan->cmdline);
    if (plan->huge_pages)
        command_add_words(command, "--hugepages");
}

static int prepare(struct launch *launch, struct error *err)
{
    const struct plan *plan = launch->subject->plan;
    struct shell_words *command = &launch->command;

    (void)err;
    command_add_flag(command, "--jail", "%s", plan->jail);
    if (launch->purpose == PURPOSE_RESTORE)
        command_add_words(command, "--restore " LAUNCH_SAVED);
    else
        add_machine(launch);
    if (launch->purpose == PURPOSE_SAVE)
        command_add_words(command, "--api-sock " LAUNCH_API);
    if (plan->disk)
        command_add_words(command, "--disk " LAUNCH_DISK ",ro");
    if (plan->tap)
        command_add_flag(command, "--net", "tap=%s", plan->tap);
    if (plan->vsock)
        command_add_words(command, "--vsock " LAUNCH_VSOCK);
    if (launch->with_events)
        command_add_words(command, "--events " LAUNCH_EVENTS);
    return 0;
}

const struct monitor_driver thimble_driver = {
    .name = "thimble",
    .title = "Thimble",
    .programs = (const char *const[]){"thimble-vmm", NULL},
    .prepare = prepare,
    .save = api_save,
};
