/* A state directory whose guests are scripted_monitor.c's, and ways to see what they leave. */
#pragma once

#include "host/common/public_error.h"

/* The state directory and the script are in the test's own directory. */
#define STATE_DIRECTORY "state"

extern struct thimble_error error;

#define assert_ok(call) ck_assert_msg((call) >= 0, "%s: %s", #call, error.message)

/* A fixture. The test becomes the parent of every process that loses its own. */
void host_open(void);
void host_close(void);

/* Makes or removes a file of the script, such as "hold-save". */
void script_add(const char *order);
void script_remove(const char *order);
/* Waits until the monitor is held at that point. */
void script_await(const char *point);

/* For what no event announces. */
#define AWAIT(condition)                                                                           \
    for (uint64_t began_ns = monotonic_ns(); !(condition);)                                        \
    await_again(began_ns, #condition)
void await_again(uint64_t began_ns, const char *what);

/* Starts a detached guest named "box". The options are pairs of texts, and end with NULL. */
thimble_guest *box_start(const char *const *options);
#define BOX(...) box_start((const char *const[]){__VA_ARGS__, NULL})

/* Runs a command, and returns the guest's counter, or minus the exit code, or -1. */
long box_count(thimble_guest *guest, const char *program, const char *timeout);

/* What `ls` says of "box": the state is "" if it is not listed; a number is 0 if it is missing. */
const char *box_state(void);
pid_t box_pid(const char *key);

/* Reaps what has ended, and returns whether any process is left. */
bool any_process_is_left(void);
/* The names in a directory that hold `part`. */
size_t count_entries(const char *directory, const char *part);
/* Waits for every process to end. No guest and no half-made snapshot may be left then. */
void assert_nothing_is_left(void);

/* Calls `action` on a handle of its own, in a child process. in_background_end() gives its code. */
pid_t in_background(int (*action)(thimble_guest *guest, struct thimble_error *error));
int in_background_end(pid_t pid);
int save_to_snap(thimble_guest *guest, struct thimble_error *failure);
