/*
 * The protocol between the library and a guest's keeper. Any thread.
 *
 * A handle is one sequenced-packet connection to the keeper, and a message is one frame of
 * protocol/wire.h. Each request carries one end of a new socket pair, on which it is answered with
 * FRAME_OK or FRAME_ERROR (code, message); so threads share a handle without a lock. On the handle
 * itself the keeper sends only the answer to the start (name, [keeps_writes], [warning...]) and,
 * last of all, CONTROL_END.
 *
 * A keeper may be older than the library that calls it: types and keys are only ever added.
 */
#pragma once

#include "host/common/public_error.h"
#include "protocol/wire.h"

#define CONTROL_SOCKET_NAME   "control"
#define CONTROL_MESSAGE_BYTES 8192
/* Among a guest's options: what its CA follows from. A fork inherits it. */
#define CONTROL_SEED_KEY "egress_seed"
/* Likewise: the enum keeper_task. */
#define CONTROL_TASK_KEY "keeper_task"
#define CONTROL_FDS_MAX  2

enum control_type {
    /* Not messages, but frames in files. */
    CONTROL_SETTINGS =
        128, /* Options as in settings.h, start_flags; a fork has parent, [source]. */
    CONTROL_DEFAULTS =
        129, /* For commands: [env...], [workdir], [user], [entrypoint...], [cmd...]. */

    /* reason (a thimble_end_reason), message; if writes were lost, unwritten, [code] and [loss]. */
    CONTROL_END = 130,
    /* [view]. OK: json; or, from a keeper that knows views, a file that holds the view's JSON. */
    CONTROL_DESCRIBE = 131,
    /*
     * OK comes with a connection to init and the file of CONTROL_DEFAULTS, and has [greeting] (the
     * monitor's "OK PORT" line is still to be read), [deadline_ns] and [copy_limit_bytes]. The
     * guest is in use until the socket pair is closed.
     */
    CONTROL_ATTACH = 132,
    CONTROL_PAUSE = 133,
    CONTROL_RESUME = 134,
    CONTROL_SLEEP = 135,
    CONTROL_WAKE = 136,
    CONTROL_SNAPSHOT = 137, /* path, [diff]. */
    CONTROL_STOP = 138,     /* [lazy]: the caller is leaving. CONTROL_END is the only answer. */
    /* On an attachment's socket pair, and not answered: command (its first argument). */
    CONTROL_OUT_OF_MEMORY = 139,
    /*
     * OK comes with the file of CONTROL_SETTINGS, and has path: a snapshot to start forks from,
     * which stays until the socket pair is closed.
     */
    CONTROL_FORK = 140,
    /*
     * Notes for the record, likewise on an attachment's socket pair, if its OK had [notes]. The
     * first is sent before the guest gets the request, and has [truncated] if it is not whole.
     *   COMMAND   arg..., env... (names only), and EXEC's dir, user, detach, tag and limits
     *   COPY      [inward], [host_path], guest_path
     *   DETACHED  id: the command runs on; 0 if the guest gave none, and so will not report its end
     *   END       outcome, [status], [signal], [out_of_memory], [entries], [bytes], [message]
     */
    CONTROL_NOTE_COMMAND = 141,
    CONTROL_NOTE_COPY = 142,
    CONTROL_NOTE_DETACHED = 143,
    CONTROL_NOTE_END = 144,
    /* To thimble-relay, with the host's and the guest's socket: [answer_due]. See its protocol. */
    CONTROL_RELAY = 150,
    /* OK comes with the image that is the guest's root, and has [strict] (so is its jail). */
    CONTROL_ROOT_IMAGE = 160,
    /* OK comes with the file of CONTROL_SETTINGS, and the journal of host/common/versions.h. */
    CONTROL_SHARES = 151,
    /* To thimble-share: index. With a listener; or with a file to fill and a socket to answer on.
     */
    CONTROL_SHARE_LISTEN = 152,
    CONTROL_SHARE_SAVE = 153,
    CONTROL_SHARE_CHANGE = 154, /* From it: index, operation, [path], [to]. */
    /*
     * With a file of CONTROL_SETTINGS that has only allow and deny. If OK has any fields, the
     * caller sends the guest an EGRESS with those.
     */
    CONTROL_SET_RULES = 155,
    CONTROL_REFUSALS = 156, /* since_ns. OK: [message...]. For an attachment that had [relayed]. */
    CONTROL_EGRESS_EVENT = 157, /* From thimble-egress: event, and its members in the record. */

    /*
     * Before it, the client sends on its socket pair an OK with the stream's two descriptors, and
     * perhaps another with one for progress. Shutting down its writing cancels the migration.
     * FIGURES come ahead of the answer: pause_ns, [rounds], [sent_bytes], [slow_percent].
     */
    CONTROL_MIGRATE = 170,
    CONTROL_MIGRATION_FIGURES = 171,
    CONTROL_TRIM = 172,    /* OK: freed_bytes, resident_bytes. */
    CONTROL_SECRETS = 173, /* With a file of CONTROL_SETTINGS that has only each secret. */
    CONTROL_SLEEPER = 174, /* A frame in a file; see host/common/sleeper_files.h. */
};

/* What a new keeper does first. */
enum keeper_task {
    KEEPER_TASK_START,
    KEEPER_TASK_RECEIVE, /* Its stdin and stdout are the stream of a migration. */
    KEEPER_TASK_REVIVE,  /* It takes over a guest that sleeps with no keeper. */
};

/* The views of CONTROL_DESCRIBE. */
#define VIEW_LISTING "listing"
#define VIEW_DETAILS "details"
#define VIEW_USAGE   "usage"

/* The descriptors with which a keeper starts. */
enum keeper_fd {
    KEEPER_FD_HANDLE = 3,
    KEEPER_FD_SETTINGS,
    KEEPER_FD_PROGRESS, /* These four are /dev/null if they are not wanted. */
    KEEPER_FD_EVENTS,
    KEEPER_FD_CONSOLE,
    KEEPER_FD_ROOTFS, /* A root that only the caller can reach, such as a pipe. */
    KEEPER_FD_COUNT,
};

struct control_message {
    struct frame frame;
    int fds[CONTROL_FDS_MAX]; /* -1 where none came. */
    char storage[CONTROL_MESSAGE_BYTES];
};

void control_begin(struct wire_buffer *buffer, enum control_type type);

void control_begin_end(struct wire_buffer *buffer, const struct thimble_end *end);
void control_read_end(const struct frame *frame, struct thimble_end *end);

/* Sends the frame in `buffer` and frees that. `flags` are for sendmsg(); errno is its. */
int control_send(int fd, struct wire_buffer *buffer, const int *fds, size_t fd_count, int flags);

/* Returns 1, 0 if the peer has closed, or -1 with errno. `flags` are for recvmsg(). */
int control_receive(int fd, struct control_message *message, int flags);
void control_close_fds(struct control_message *message);

/* Answers with `err`, or with a bare OK if that is NULL. Never waits. */
void control_answer(int fd, const struct error *err);
/* Returns 0 for FRAME_OK, and otherwise -1 with the error that was sent. */
int control_check_answer(const struct frame *answer, struct error *err);

/* A frame of any size, in a file in memory. Returns its descriptor. */
int frame_to_file(const struct wire_buffer *buffer, struct error *err);
/* Reads a file of one frame of this type. The caller frees *storage, also after a failure. */
int frame_from_file(int fd, enum control_type type, struct frame *frame, char **storage,
                    struct error *err);
