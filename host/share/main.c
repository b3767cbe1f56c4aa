/*
 * thimble-share serves one guest's shared folders. Its keeper starts it, and gives it the folders
 * and the listeners as descriptors; see share_protocol.h. It outlasts the guest's sleep.
 */
#include "host/common/keeper_protocol.h"
#include "host/common/versions.h"
#include "host/common/volume.h"
#include "host/share/heir.h"
#include "host/share/share_jail.h"
#include "host/share/share_link.h"
#include "host/share/share_protocol.h"

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>

struct share_program {
    struct reactor reactor;
    struct fd_watch channel;
    struct share_host host;
    size_t count;
    struct served shares[SHARES_MAX];
    struct share_link links[SHARES_MAX];
};

static void save(const struct served *share, const struct control_message *message)
{
    int result = heir_save(share, message->fds[0]);
    struct error err;

    errno = -result;
    error_set(&err, ERROR_HOST, "cannot save the open files of a share: %m");
    control_answer(message->fds[1], result < 0 ? &err : NULL);
}

static void take_message(struct fd_watch *watch)
{
    struct share_program *program = CONTAINER_OF(watch, struct share_program, channel);
    struct control_message message;
    int received = control_receive(watch->fd, &message, MSG_DONTWAIT);

    if (received == 0)
        _exit(EXIT_SUCCESS);
    if (received < 0)
        return;

    uint64_t index = frame_number(&message.frame, "index", SHARES_MAX);
    if (index < program->count && (int)message.frame.type == CONTROL_SHARE_LISTEN)
        share_link_listen(&program->links[index], take_fd(&message.fds[0]));
    else if (index < program->count)
        save(&program->shares[index], &message);
    control_close_fds(&message);
}

static size_t handles_allowed(void)
{
    struct rlimit files = {0};

    getrlimit(RLIMIT_NOFILE, &files);
    return min_u64(files.rlim_max - min_u64(files.rlim_max / 2, SHARE_SPARE_FDS),
                   SHARE_HANDLES_MAX);
}

static int open_shares(struct share_program *program, const struct frame *settings,
                       struct error *err)
{
    struct share_host *host = &program->host;
    struct volume volume;

    host->reports_fd = frame_text(settings, "reports") ? SHARE_FD_REPORTS : -1;
    host->uid = geteuid();
    host->gid = getegid();
    host->is_pod = frame_text(settings, "pod");
    host->versions_fd = SHARE_FD_VERSIONS;
    host->nodes_left = frame_number(settings, "nodes", 0);
    host->handles_left = handles_allowed();
    host->listings_left = SHARE_LISTINGS_MAX;
    host->versions_left = VERSIONS_READ_MAX;
    if (path_rules_read(&host->rules, settings, err) < 0)
        return -1;
    for (const char *text = NULL;
         program->count < SHARES_MAX && (text = frame_next(settings, "volume", text));) {
        unsigned index = (unsigned)program->count++;
        struct served *share = &program->shares[index];

        if (parse_volume(text, &volume, err) < 0)
            return -1;
        *share = (struct served){host, index, volume.mode, SHARE_FD_TOPS + (int)index};
        if ((errno = -served_open(share, volume.guest)))
            return error_host(err, "cannot serve %s: %m", volume.host);
        share_link_init(&program->links[index], &program->reactor, share);
    }
    return 0;
}

static int start(struct share_program *program, struct error *err)
{
    AUTO_FREE char *storage = NULL;
    struct frame settings;

    /* The channel's end would not be noticed during a slow request. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    umask(0); /* The guest has applied its own. */
    program->channel.ready = take_message;
    if (frame_from_file(SHARE_FD_SETTINGS, CONTROL_SETTINGS, &settings, &storage, err) < 0)
        return error_prefix(err, "thimble-share is for a guest's keeper to run");
    if (reactor_open(&program->reactor, err) < 0 || open_shares(program, &settings, err) < 0)
        return -1;
    if (reactor_watch(&program->reactor, &program->channel, SHARE_FD_CHANNEL, EPOLLIN) < 0)
        return error_host(err, "cannot watch the keeper: %m");
    if (share_jail_enter(&program->host, program->shares, program->count,
                         frame_text(&settings, "strict") != NULL, err) < 0)
        return -1;
    for (size_t i = 0; i < program->count; i++) {
        heir_revive(&program->shares[i], SHARE_FD_SAVED + (int)i);
        close(SHARE_FD_SAVED + (int)i);
    }
    return 0;
}

int main(void)
{
    static struct share_program program; /* Large, and mostly untouched. */
    struct error err;

    if (start(&program, &err) < 0) {
        control_answer(SHARE_FD_CHANNEL, &err);
        fprintf(stderr, "%s\n", err.message);
        return EXIT_FAILURE;
    }
    for (;;)
        reactor_turn(&program.reactor, NEVER_NS);
}
