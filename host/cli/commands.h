/* The subcommands of `thimble`. Each takes its own name as argv[0], and returns the exit status. */
#pragma once

#include "base/util.h"
#include "host/include/thimble.h"

#define EXIT_TIMED_OUT 124
#define EXIT_FAILED    125

int command_run(int argc, char **argv);
int command_start(int argc, char **argv);
int command_fork(int argc, char **argv);
int command_exec(int argc, char **argv);
int command_ps(int argc, char **argv);
int command_logs(int argc, char **argv);
int command_kill(int argc, char **argv);
int command_events(int argc, char **argv);
int command_cp(int argc, char **argv);
int command_policy(int argc, char **argv);
int command_diff(int argc, char **argv);
int command_apply(int argc, char **argv);
int command_ls(int argc, char **argv);
int command_wait(int argc, char **argv);
int command_stop(int argc, char **argv);
int command_inspect(int argc, char **argv);
int command_stats(int argc, char **argv);
int command_pause(int argc, char **argv);
int command_resume(int argc, char **argv);
int command_sleep(int argc, char **argv);
int command_wake(int argc, char **argv);
int command_snapshot(int argc, char **argv);
int command_migrate(int argc, char **argv);
int command_receive(int argc, char **argv);
int command_trim(int argc, char **argv);
int command_merge(int argc, char **argv);
int command_image(int argc, char **argv);
int command_commit(int argc, char **argv);
int command_doctor(int argc, char **argv);
/* Becomes libexec/thimble/thimble-NAME, where NAME is argv[0], with the same arguments. */
int command_tool(int argc, char **argv);

/* `thimble wait NAME ID`. */
struct invocation;
int wait_for_detached(const struct invocation *invocation);

/* Prints "thimble: " and one line on stderr, with no control characters. Returns EXIT_FAILED. */
int complain(const char *format, ...) PRINTF_LIKE(1);

/* Likewise for the library's error. Returns the exit status that goes with it. */
int report(const struct thimble_error *error);
