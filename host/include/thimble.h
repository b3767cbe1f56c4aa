/*
 * libthimble runs commands in KVM guests.
 *
 *     thimble_guest *guest = thimble_start(NULL, 0, &error);
 *     thimble_command *command = thimble_command_new(argv, &error);
 *     thimble_process *process = thimble_exec(guest, command, &error);
 *     thimble_process_relay(process, -1, 1, 2, -1, &status, &error);
 *
 * Errors. A function that takes a `struct thimble_error` returns -1 or NULL when it fails, and
 * fills the structure unless it is NULL. The functions that free or close take NULL.
 *
 * Threads. Any thread may call any function, also on the same guest or process at once, with two
 * exceptions: a configuration or a command is not changed while another thread uses it, and nothing
 * is closed or freed while another thread uses it.
 *
 * Your process. The library starts no thread, prints nothing, never exits, installs no signal
 * handler, raises no SIGPIPE and maps no guest memory. Its descriptors are close-on-exec. A guest
 * that is not detached is one child process of yours, which thimble_close() reaps. A copy out that
 * replaces files has a child process while it runs, which raises no SIGCHLD.
 *
 * Timeouts are in milliseconds: 0 does not wait, and -1 waits without limit.
 */
#ifndef THIMBLE_H
#define THIMBLE_H

#include <stddef.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

typedef struct thimble_config thimble_config;
typedef struct thimble_guest thimble_guest;
typedef struct thimble_command thimble_command;
typedef struct thimble_process thimble_process;

/* "MAJOR.MINOR.PATCH" of the library in use. */
const char *thimble_version(void);

/* Errors */

#define THIMBLE_MESSAGE_BYTES 1024

/* Later releases may add codes. */
enum thimble_error_code {
    THIMBLE_ERROR_HOST = 1,      /* The host failed or lacks something. */
    THIMBLE_ERROR_INVALID = 2,   /* What was asked for cannot work. */
    THIMBLE_ERROR_NOT_FOUND = 3, /* No guest, or no image, has that name. */
    THIMBLE_ERROR_BUSY = 4,      /* The name is taken, or the guest's state forbids this now. */
    THIMBLE_ERROR_TIMEOUT = 5,   /* The guest reached the end of its lifetime. */
    THIMBLE_ERROR_ENDED = 6,     /* The guest ended in another way. */
    THIMBLE_ERROR_GUEST = 7,     /* The guest refused, stopped answering or broke the protocol. */
    THIMBLE_ERROR_CANCELLED = 8, /* See thimble_set_cancel_fd(). */
    THIMBLE_ERROR_UNDECIDED = 9, /* See thimble_migrate(). */
};

struct thimble_error {
    int code;
    char message[THIMBLE_MESSAGE_BYTES]; /* One line, free of control characters. */
};

/*
 * From now on, the calling thread's starts, forks, copies, image functions and requests to a guest
 * fail with THIMBLE_ERROR_CANCELLED as soon as `fd` is readable. -1 ends that. A cancelled start or
 * fork leaves no guest; a save, pause, sleep or waking that has begun may still be completed.
 */
void thimble_set_cancel_fd(int fd);

/* Configuration */

struct thimble_option {
    const char *name;  /* "memory": a key here and in a policy file, and the flag --memory. */
    const char *value; /* "SIZE"; NULL for a switch, which takes "true" or "false". */
    const char *help;
};

/* The options of thimble_config_set(), counted from 0; NULL after the last. */
const struct thimble_option *thimble_config_option(size_t index);

/* The defaults: the built-in root, 1 vCPU, 128M, and no network, host file or host variable. */
thimble_config *thimble_config_new(struct thimble_error *error);
void thimble_config_free(thimble_config *config);

/*
 * Sets an option as its flag would: ("memory", "512M"), ("allow", "public:443"). An option that
 * holds a list gains an entry; any other is replaced. A relative path is fixed at this call.
 */
int thimble_config_set(thimble_config *config, const char *name, const char *value,
                       struct thimble_error *error);

/* Sets every option in a JSON policy file, or on failure none. */
int thimble_config_load_policy(thimble_config *config, const char *path,
                               struct thimble_error *error);

/* Where thimble_start() shows the progress of a long image import. The default, -1, is nowhere. */
void thimble_config_set_progress_fd(thimble_config *config, int fd);

/* Guests */

/* The guest outlives its handle and your process. Others find it with thimble_open(). */
#define THIMBLE_START_DETACHED 1U
/* The guest cannot be paused, saved or put to sleep, so its monitor is allowed fewer system calls.
 */
#define THIMBLE_START_ONE_SHOT 2U

/*
 * Starts a fresh guest, or clones the snapshot in "from", and returns when it takes commands. The
 * first guest of its kind leaves a process behind for a moment, to cache a template for the next.
 */
thimble_guest *thimble_start(const thimble_config *config, unsigned flags,
                             struct thimble_error *error);

/*
 * What the user should know about a guest that thimble_start() gave, such as that its jail is
 * weakened: one line each, counted from 0; NULL after the last. Valid until the handle is closed.
 */
const char *thimble_warning(const thimble_guest *guest, size_t index);

/*
 * A handle on a guest of this user's. Closing it leaves the guest as it is. A guest that sleeps
 * with no keeper, as after a restart of the host, gets a new one. The call that then wakes it takes
 * the values of its secrets from this process's environment.
 */
thimble_guest *thimble_open(const char *name, struct thimble_error *error);

/*
 * Frees the handle; close the guest's processes first. If the handle started the guest, not
 * detached, this stops the guest and waits until nothing of it is left.
 */
void thimble_close(thimble_guest *guest);

/*
 * thimble_close() for a program that is about to exit. It waits for the guest's disks to be written
 * and its files to be removed, but leaves the child process to finish alone and be reaped by init.
 * It fails as thimble_stop() does, and frees the handle in any case.
 */
int thimble_abandon(thimble_guest *guest, struct thimble_error *error);

/* Valid until the handle is closed. */
const char *thimble_name(const thimble_guest *guest);

/* For an event loop: readable once the guest has ended. Do not read or close it. */
int thimble_fd(const thimble_guest *guest);

enum thimble_end_reason {
    THIMBLE_END_STOPPED = 1,  /* As was asked for. */
    THIMBLE_END_POWEROFF = 2, /* It powered off or rebooted by itself. */
    THIMBLE_END_TIMEOUT = 3,  /* Its lifetime was over. */
    THIMBLE_END_CRASH = 4,    /* Its kernel panicked or crashed. */
    THIMBLE_END_ERROR = 5,    /* Something failed on the host. */
};

struct thimble_end {
    int reason;
    char message[THIMBLE_MESSAGE_BYTES];
};

/* Returns 1 and fills `end`, unless it is NULL, once the guest has ended; 0 on a timeout. */
int thimble_wait(thimble_guest *guest, int timeout_ms, struct thimble_end *end,
                 struct thimble_error *error);

/*
 * How the last guest of that name ended, for an hour after it did. Fails with
 * THIMBLE_ERROR_NOT_FOUND otherwise, and for a one-shot guest that was given no name.
 */
int thimble_last_end(const char *name, struct thimble_end *end, struct thimble_error *error);

/*
 * Ends the guest and removes its files. One with a workspace or another writable disk is first
 * given 30 seconds to write it out; if it does not, it still ends, and the error is
 * THIMBLE_ERROR_GUEST. If the host failed one of its writes, as on a full disk, the error is
 * THIMBLE_ERROR_HOST. It is no error if the guest has already ended.
 */
int thimble_stop(thimble_guest *guest, struct thimble_error *error);

/*
 * Stops the guests of `count` names side by side, and returns when all have ended. Fills each of
 * `count` errors, with the code 0 for a guest that stopped well. Returns -1 if any did not.
 */
int thimble_stop_each(const char *const *names, size_t count, struct thimble_error *errors);

/* A paused guest keeps its memory, uses no CPU, and refuses new commands and copies. */
int thimble_pause(thimble_guest *guest, struct thimble_error *error);
int thimble_resume(thimble_guest *guest, struct thimble_error *error);

/*
 * A sleeping guest is on disk and has no memory. A command, a copy or a forwarded connection wakes
 * it too. thimble_sleep() fails with THIMBLE_ERROR_BUSY while one of those is attached.
 */
int thimble_sleep(thimble_guest *guest, struct thimble_error *error);
int thimble_wake(thimble_guest *guest, struct thimble_error *error);

/*
 * Has the guest give its free memory back to the host, which an idle one also does by itself. It
 * wakes no guest. Returns a JSON object (see docs/lifecycle.md), to be released with free().
 */
char *thimble_trim(thimble_guest *guest, struct thimble_error *error);

/*
 * Moves a running guest to whoever calls thimble_receive() at the other end of a stream, which is
 * read from `in_fd` and written to `out_fd`. The two may be the same; they are made non-blocking,
 * and stay yours to close. `progress_fd` is where progress is shown, or -1.
 *
 * On success the guest has ended here, and this returns a JSON object (see docs/migration.md), to
 * be released with free(). After a failure the guest is still here. But if the error is
 * THIMBLE_ERROR_UNDECIDED it is paused, and may run at the other end: look there, and then stop or
 * resume it. A cancelled call still waits to learn which of these holds.
 */
char *thimble_migrate(thimble_guest *guest, int in_fd, int out_fd, int progress_fd,
                      struct thimble_error *error);

/*
 * The same through a command, such as {"ssh", HOST, "thimble", "receive", NAME, NULL}, whose stdin
 * and stdout are the stream. It is a child process of yours until this returns, and its stderr is
 * `stderr_fd`, or with -1 nowhere.
 */
char *thimble_migrate_through(thimble_guest *guest, const char *const *argv, int stderr_fd,
                              int progress_fd, struct thimble_error *error);

/*
 * Takes in a guest from such a stream, and returns when it runs here, detached. It has only the
 * grants of `config`, which may be NULL. "workspace" and "disk" name new files for its disks.
 */
thimble_guest *thimble_receive(const thimble_config *config, int in_fd, int out_fd,
                               struct thimble_error *error);

/* Saves only the memory written since the last snapshot. Needs "track-dirty-pages". */
#define THIMBLE_SNAPSHOT_DIFF 1U

/* Saves memory and disks in `directory`, which is new, empty or an earlier snapshot. */
int thimble_snapshot(thimble_guest *guest, const char *directory, unsigned flags,
                     struct thimble_error *error);

/*
 * Branches a guest: makes `count` clones of it as it is now, each with its own copy of every
 * writable disk, and puts their handles in `forks`. It makes all of them or none. They inherit the
 * guest's grants and limits, but not what listens on the host; an option in `config` replaces the
 * inherited one. `flags` are those of thimble_start(). `config` may be NULL, and so may `names`,
 * for random ones.
 */
int thimble_fork(thimble_guest *guest, const thimble_config *config, unsigned flags,
                 const char *const *names, size_t count, thimble_guest **forks,
                 struct thimble_error *error);

/*
 * Replaces all of the guest's "allow" and "deny" by those of `config`, which has no other option;
 * NULL allows nothing. When it returns, the connections that the new rules do not permit have been
 * reset.
 */
int thimble_set_rules(thimble_guest *guest, const thimble_config *config,
                      struct thimble_error *error);

/* This user's guests as a JSON array of objects, sorted by name. Release it with free(). */
char *thimble_list(struct thimble_error *error);
/* The same for those that have all of `labels`, each "KEY" or "KEY=VALUE". It ends with NULL. */
char *thimble_list_labelled(const char *const *labels, struct thimble_error *error);

/*
 * JSON objects, to be released with free(): all that is known of a guest, but no variable's value;
 * and what it has used of the host. See docs/managing.md. Neither wakes the guest.
 */
char *thimble_inspect(thimble_guest *guest, struct thimble_error *error);
char *thimble_stats(thimble_guest *guest, struct thimble_error *error);

/* The host's port that leads to `guest_port`, such as one that "publish" picked; the first of many.
 */
int thimble_host_port(thimble_guest *guest, unsigned guest_port, struct thimble_error *error);

/*
 * Copies a file or a tree much as `cp -a` would (see docs/copying.md), and returns how many
 * devices, sockets and pipes were left out. A relative `guest_path` starts at the guest's
 * "workdir". Whatever the guest sends, nothing is written outside `host_path`.
 */
int thimble_copy_in(thimble_guest *guest, const char *host_path, const char *guest_path,
                    struct thimble_error *error);
int thimble_copy_out(thimble_guest *guest, const char *guest_path, const char *host_path,
                     struct thimble_error *error);

/*
 * Images by name, as the option "image" takes them. Each of these functions has a child process
 * while it runs. A text that one returns is JSON (see docs/images.md); release it with free().
 * `progress_fd` is where progress is shown, or -1.
 */

/* Asks the registry, fetches the layers that are missing, and describes the image. */
char *thimble_image_pull(const char *reference, int progress_fd, struct thimble_error *error);

/* The images that were pulled or committed, as an array that is sorted by name. */
char *thimble_image_list(struct thimble_error *error);

/* Removes a name, and all that only it needed. Guests that run from the image are not disturbed. */
int thimble_image_remove(const char *reference, struct thimble_error *error);

/*
 * Keeps the files of the guest's root file system as an image, with the settings of the image that
 * the guest started from, and describes it. It replaces an earlier image of that name.
 */
char *thimble_commit(thimble_guest *guest, const char *reference, int progress_fd,
                     struct thimble_error *error);

/*
 * What the guest has changed in its overlay shares (see docs/shares.md), as a JSON array of
 * objects. Release it with free(). `paths` ends with NULL, and chooses what lies at or below those
 * paths, each in the guest or from a share's top. If it is NULL or empty, all is chosen.
 */
char *thimble_diff(thimble_guest *guest, const char *const *paths, struct thimble_error *error);

/*
 * Writes the same to `fd` as a patch for `git apply`, and returns how many files it left out
 * because they are in a .git. It runs git, as a child process of yours.
 */
int thimble_diff_patch(thimble_guest *guest, const char *const *paths, int fd,
                       struct thimble_error *error);

/* Also replaces the files that have changed on the host. */
#define THIMBLE_APPLY_FORCE 1U

/*
 * Makes those changes to the host's files, and returns them as thimble_diff() does. If one of the
 * files has changed on the host too, it fails with THIMBLE_ERROR_BUSY before it writes any.
 */
char *thimble_apply(thimble_guest *guest, const char *const *paths, unsigned flags,
                    struct thimble_error *error);

/* Commands */

/* `argv` ends with NULL, and is copied. If it is empty, the image's own command is run. */
thimble_command *thimble_command_new(const char *const *argv, struct thimble_error *error);
void thimble_command_free(thimble_command *command);

/*
 * "env", "workdir" and "user" override the guest's options of those names. Besides:
 *   "timeout"     TIME after which the command is killed, by the next read or relay
 *   "env-file"    FILE of variables, which is read at this call; "env" overrides them
 *   "stdin"       "true" to keep its input open; else the input is empty
 *   "terminal"    "COLUMNSxROWS" to run it on a terminal, which merges stderr into stdout
 *   "entrypoint"  "true" to put the image's entry point before the arguments
 *   "detach"      "true" to leave it running with no input; its status is 0 as soon as it has
 *                 started, and the guest keeps its output (see "Detached commands" below)
 *   "memory"      SIZE that the command, with all that it starts, may use
 *   "pids-limit"  how many processes and threads it may have at once
 *   "builtin"     "true" if `argv` is a command of the guest's init, such as {"read", PATH}; see
 *                 docs/library.md
 * A guest that cannot enforce a limit refuses the command, and the first read fails.
 */
int thimble_command_set(thimble_command *command, const char *name, const char *value,
                        struct thimble_error *error);

/* Starts a command without waiting for it. One that cannot be run exits with 126 or 127. */
thimble_process *thimble_exec(thimble_guest *guest, const thimble_command *command,
                              struct thimble_error *error);

/* Frees the handle, and kills the command, with all that it started, if it still runs. */
void thimble_process_close(thimble_process *process);

struct thimble_status {
    int code;      /* As a shell gives it: 128 + N for signal N, and 124 after a timeout. */
    int signal;    /* What killed the command, or 0. */
    int timed_out; /* Whether the command's or the guest's time ran out. */
    char message[THIMBLE_MESSAGE_BYTES]; /* Why it could not run or was cut short; else empty. */
};

enum thimble_event {
    THIMBLE_EVENT_NONE = 0,     /* The timeout passed. */
    THIMBLE_EVENT_STDOUT = 1,   /* *length bytes are in the buffer. */
    THIMBLE_EVENT_STDERR = 2,   /* Likewise. */
    THIMBLE_EVENT_WRITABLE = 3, /* thimble_process_write(), which took less than all, takes more. */
    THIMBLE_EVENT_EXIT = 4,     /* All output has been read. From now on every call returns this. */
};

/* Returns the next event. A command whose output is not read is held up; nothing piles up. */
int thimble_process_read(thimble_process *process, void *buffer, size_t size, size_t *length,
                         int timeout_ms, struct thimble_error *error);

/*
 * For an event loop. When it is readable, call thimble_process_read() with no timeout until that
 * returns THIMBLE_EVENT_NONE. Do not read or close it.
 */
int thimble_process_fd(const thimble_process *process);

/* Fails with THIMBLE_ERROR_BUSY before THIMBLE_EVENT_EXIT. */
int thimble_process_status(thimble_process *process, struct thimble_status *status,
                           struct thimble_error *error);

/*
 * After THIMBLE_EVENT_EXIT: 1 if the guest killed the command, or a process that it started, for
 * lack of memory; otherwise 0. The status's message then says so too.
 */
int thimble_process_out_of_memory(thimble_process *process);

/*
 * What the guest's relay has refused, or could not reach, since the command started: a JSON array
 * of up to ten messages, each with its cure. Release it with free().
 */
char *thimble_process_refusals(thimble_process *process, struct thimble_error *error);

/* The signal that asks the image's own program to end: its StopSignal, or else SIGTERM. */
int thimble_process_stop_signal(const thimble_process *process);

/* Returns how many bytes of input it took, perhaps 0. These four never wait. */
ssize_t thimble_process_write(thimble_process *process, const void *data, size_t length,
                              struct thimble_error *error);
int thimble_process_close_stdin(thimble_process *process, struct thimble_error *error);
int thimble_process_signal(thimble_process *process, int signal_number,
                           struct thimble_error *error);
int thimble_process_resize(thimble_process *process, unsigned columns, unsigned rows,
                           struct thimble_error *error);

/*
 * Joins the command to three descriptors until it ends, then fills `status` and returns 1. With -1,
 * the input is empty or the output is dropped. If the reader of an output goes away, the command
 * ends as by SIGPIPE. Returns 0 as soon as `interrupt_fd` (-1 for none) is readable; call it again
 * to go on. One thread at a time may relay a process, and no other may read it meanwhile.
 */
int thimble_process_relay(thimble_process *process, int stdin_fd, int stdout_fd, int stderr_fd,
                          int interrupt_fd, struct thimble_status *status,
                          struct thimble_error *error);

/* Detached commands. The functions that take a guest wake it if it sleeps. */

/*
 * After THIMBLE_EVENT_EXIT: the ID of the detached command that was started or watched. It is 0 for
 * any other, and in a guest from a snapshot of release 0.1.0, which keeps no output or status.
 */
unsigned long long thimble_process_id(thimble_process *process);

/* The guest's detached commands as a JSON array of objects, oldest first. Release it with free().
 */
char *thimble_detached_list(thimble_guest *guest, struct thimble_error *error);

/* Read the command's output, from the oldest that the guest has kept. */
#define THIMBLE_WATCH_OUTPUT 1U
/* Go on until the command has ended, and have its status. Otherwise the status is 0. */
#define THIMBLE_WATCH_WAIT 2U

/*
 * A process to read, relay or signal like any other, but closing it leaves the command running. An
 * `id` of 0 means the latest. If there is none, the first read fails with THIMBLE_ERROR_NOT_FOUND.
 */
thimble_process *thimble_detached_watch(thimble_guest *guest, unsigned long long id, unsigned flags,
                                        struct thimble_error *error);

/* How much output the reads so far have missed, because the guest no longer had it. */
unsigned long long thimble_process_dropped_bytes(thimble_process *process);

/*
 * Signals the command's process group. SIGKILL ends all that the command started, and is waited
 * for. An `id` of 0 means the latest that runs. Fails with THIMBLE_ERROR_NOT_FOUND if it has ended.
 */
int thimble_detached_kill(thimble_guest *guest, unsigned long long id, int signal_number,
                          struct thimble_error *error);

/* The record (see docs/record.md) */

typedef struct thimble_record thimble_record;

/* The events of the latest guest of that name, running or ended. One thread at a time reads it. */
thimble_record *thimble_record_open(const char *name, struct thimble_error *error);
void thimble_record_close(thimble_record *record);

enum thimble_record_result {
    THIMBLE_RECORD_NONE = 0,  /* The timeout passed. */
    THIMBLE_RECORD_EVENT = 1, /* *event is one JSON object, which is valid until the next call. */
    THIMBLE_RECORD_END = 2,   /* The guest has ended, and all its events have been read. */
};

int thimble_record_read(thimble_record *record, const char **event, int timeout_ms,
                        struct thimble_error *error);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
