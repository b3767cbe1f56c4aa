#include "host/keeper/agent.h"

#include "host/keeper/guest_files.h"
#include "host/keeper/monitor_process.h"

#include <string.h>
#include <sys/random.h>

int agent_connect(struct error *err)
{
    AUTO_CLOSE int fd = monitor_connect(MONITOR_VSOCK_SOCKET);

    if (fd < 0 || send(fd, GREETING_REQUEST, strlen(GREETING_REQUEST), 0) < 0)
        return error_host(err, "cannot connect to the guest: %m");
    return take_fd(&fd);
}

static int judge_answers(struct talk *talk, struct error *err)
{
    struct agent *agent = CONTAINER_OF(talk, struct agent, talk);
    struct frame frame;

    while (agent->answers_due > 0) {
        ssize_t size = wire_parse(talk->received, talk->length, TALK_ANSWER_BYTES, &frame, err);

        if (size < 0)
            return error_blame_guest(err);
        if ((size_t)size > talk->length)
            return 0;
        if (frame.type == FRAME_ERROR) {
            frame_error(&frame, err);
            /* SHARES and EGRESS are the requests here that are newer than the first release. */
            if (strstr(err->message, UNKNOWN_REQUEST_TEXT))
                return error_config(
                    err, "this guest comes from a snapshot of an earlier release of Thimble, and "
                         "can have neither -v, nor --allow without --net; make the snapshot anew");
            return error_blame_guest(err);
        }
        if (frame.type != (agent->hello_due ? FRAME_HELLO : FRAME_OK))
            return error_guest(err, "the guest answered out of turn");
        agent->answers_due -= !agent->hello_due;
        agent->hello_due = false;
        talk_consume(talk, (size_t)size);
    }
    return 1;
}

static void take_end(struct talk *talk, int *fd, const struct error *err)
{
    struct agent *agent = CONTAINER_OF(talk, struct agent, talk);

    if (!err && agent->introduces) {
        agent->is_set_up = true;
        agent->spare_fd = take_fd(fd);
    }
    agent->listener->ended(agent->listener, err);
}

/* Sends and frees `requests`, on a new connection. */
static enum step_result ask(struct agent *agent, struct wire_buffer *requests, size_t count,
                            bool introduces, struct error *err)
{
    int fd = agent_connect(err);

    if (fd < 0) {
        wire_buffer_free(requests);
        return STEP_FAILED;
    }
    agent->answers_due = count;
    agent->hello_due = false;
    agent->introduces = introduces;
    return talk_start(&agent->talk, fd, true, requests, err);
}

/* Starts a SETUP or a REFRESH, with the fields that must be fresh. */
static void begin_fresh(struct wire_buffer *request, enum frame_type type)
{
    static const char digits[] = "0123456789abcdef";
    uint8_t entropy[PROTOCOL_ENTROPY_BYTES] = {0};
    char text[2 * sizeof(entropy) + 1] = "";

    request->failed |= getrandom(entropy, sizeof(entropy), 0) != sizeof(entropy);
    for (size_t i = 0; i < sizeof(entropy); i++) {
        text[2 * i] = digits[entropy[i] >> 4];
        text[2 * i + 1] = digits[entropy[i] & 0xf];
    }
    wire_begin(request, type);
    wire_add_text(request, "entropy", text);
    wire_add_number(request, "time_ns", clock_ns(CLOCK_REALTIME));
}

/* The first frame of the introduction gains the fresh fields only now, as it is sent. */
static struct wire_buffer take_introduction(struct agent *agent)
{
    struct wire_buffer *prepared = &agent->introduction, requests = {.failed = prepared->failed};
    struct error ignored;
    struct frame first;

    if (!prepared->failed) {
        size_t size = (size_t)wire_parse(prepared->data, prepared->length, FRAME_REQUEST_MAX_BYTES,
                                         &first, &ignored);

        begin_fresh(&requests, first.type);
        wire_add_bytes(&requests, first.payload, first.length);
        wire_add_frames(&requests, prepared->data + size, prepared->length - size);
    }
    wire_buffer_free(prepared);
    return requests;
}

static void accept_init(struct fd_watch *watch)
{
    struct agent *agent = CONTAINER_OF(watch, struct agent, arrival);
    int fd = reactor_accept(agent->talk.reactor, watch->fd);
    struct error err;

    if (fd < 0)
        return;

    struct wire_buffer requests = take_introduction(agent);
    agent->hello_due = agent->introduces = true;
    enum step_result result = talk_start(&agent->talk, fd, false, &requests, &err);
    reactor_close(agent->talk.reactor, watch);
    if (result == STEP_FAILED)
        agent->listener->ended(agent->listener, &err);
}

void agent_init(struct agent *agent, struct reactor *reactor, struct step_listener *listener)
{
    static const struct talk_rules rules = {"the guest", judge_answers, take_end};

    agent->listener = listener;
    agent->arrival = (struct fd_watch){-1, accept_init};
    agent->spare_fd = -1;
    talk_init(&agent->talk, reactor, &rules);
}

/* It is watched only once there is something to say. */
int agent_listen(struct agent *agent, struct error *err)
{
    agent->arrival.fd = monitor_listen(PROTOCOL_PORT, err);
    return agent->arrival.fd < 0 ? -1 : 0;
}

enum step_result agent_introduce(struct agent *agent, const struct guest_plan *plan,
                                 struct wire_buffer *listens, size_t listen_count,
                                 struct error *err)
{
    const struct settings *settings = &plan->settings;
    struct wire_buffer *request = &agent->introduction;
    bool has_moved = plan->origin == ORIGIN_MIGRATION, has_run = has_moved || settings->from;

    wire_begin(request, has_run ? FRAME_REFRESH : FRAME_SETUP);
    if (!has_run) {
        disks_add_setup(&plan->disks, plan->origin == ORIGIN_TEMPLATE, request);
        wire_add_text(request, "init", settings->init);
        share_plan_add_mounts(&plan->shares, plan->user, false, request);
    }
    wire_add_text(request, "unshare", has_run && plan->shares.count == 0 ? "1" : NULL);
    wire_add_text(request, "hostname",
                  settings->hostname || has_moved ? settings->hostname : plan->name);
    link_add_identity(&plan->link, request);
    /* A request of its own, which an init that is too old refuses. */
    if (has_run && plan->shares.count > 0) {
        wire_begin(request, FRAME_SHARES);
        wire_add_number(request, "time_ns", clock_ns(CLOCK_REALTIME));
        share_plan_add_mounts(&plan->shares, plan->user, plan->parent != NULL, request);
        listen_count++;
    }
    wire_add_frames(request, listens->data, listens->length);
    request->failed |= listens->failed;
    wire_buffer_free(listens);

    if (plan->origin != ORIGIN_BOOT) {
        struct wire_buffer requests = take_introduction(agent);
        return ask(agent, &requests, 1 + listen_count, true, err);
    }
    agent->answers_due = 1 + listen_count;
    if (reactor_watch(agent->talk.reactor, &agent->arrival, agent->arrival.fd, EPOLLIN) < 0)
        return error_host(err, "cannot wait for the guest: %m");
    return STEP_PENDING;
}

enum step_result agent_refresh(struct agent *agent, struct error *err)
{
    struct wire_buffer request = {0};

    begin_fresh(&request, FRAME_REFRESH);
    return ask(agent, &request, 1, true, err);
}

enum step_result agent_set_clock(struct agent *agent, struct error *err)
{
    struct wire_buffer request = {0};

    wire_begin(&request, FRAME_REFRESH);
    wire_add_number(&request, "time_ns", clock_ns(CLOCK_REALTIME));
    return ask(agent, &request, 1, false, err);
}

enum step_result agent_write_out(struct agent *agent, enum frame_type type, struct error *err)
{
    struct wire_buffer request = {0};

    wire_begin(&request, type);
    return ask(agent, &request, 1, false, err);
}

void agent_close(struct agent *agent)
{
    talk_cancel(&agent->talk);
    reactor_close(agent->talk.reactor, &agent->arrival);
    wire_buffer_free(&agent->introduction);
    close_fd(&agent->spare_fd);
}
