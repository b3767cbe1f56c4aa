#include "host/keeper/egress_process.h"

#include "base/random.h"
#include "host/common/site_rules.h"
#include "host/egress/egress_helper.h"
#include "host/keeper/json.h"
#include "host/keeper/kept_options.h"
#include "host/keeper/monitor_process.h"
#include "host/keeper/sleeper.h"
#include "host/lib/guest_config.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define SEED_WORDS 4

static void accept_guest(struct fd_watch *listener)
{
    struct egress_process *process = CONTAINER_OF(listener, struct egress_process, listener);
    AUTO_CLOSE int fd = reactor_accept(process->relay.reactor, listener->fd);

    if (fd >= 0 && egress_process_runs(process) && relay_process_has_room(&process->relay))
        relay_process_pass(&process->relay, fd, -1, false);
    else if (fd >= 0)
        egress_events_refuse(&process->events,
                             "refused a connection, because the guest has reached "
                             "its limit of 1000 at once");
    if (process->relay.is_congested)
        reactor_change(process->relay.reactor, listener, 0);
}

static void on_relay_changed(struct relay_process *relay)
{
    struct egress_process *process = CONTAINER_OF(relay, struct egress_process, relay);

    if (process->listener.fd >= 0 && !relay->is_congested)
        reactor_change(relay->reactor, &process->listener, EPOLLIN);
}

static void on_relay_failed(struct relay_process *relay, const struct error *err)
{
    struct egress_process *process = CONTAINER_OF(relay, struct egress_process, relay);
    const struct error *own = &process->events.failure;

    report_pipe_attend(&process->events.pipe);
    life_stop(process->life, THIMBLE_END_ERROR, own->message[0] ? own->message : err->message);
}

void egress_process_init(struct egress_process *process, struct life *life, struct guest_plan *plan,
                         struct event_record *record, struct relay_process *forwards)
{
    process->life = life;
    process->plan = plan;
    process->listener = (struct fd_watch){-1, accept_guest};
    process->relay = (struct relay_process){forwards->reactor, on_relay_changed, on_relay_failed};
    relay_process_init(&process->relay, "outgoing connections");
    process->relay.sibling = forwards;
    forwards->sibling = &process->relay;
    egress_events_init(&process->events, forwards->reactor, record);
}

/* A fork has its parent's, since its programs have loaded the parent's CA. */
static int add_seed(struct wire_buffer *settings, struct error *err)
{
    struct wire_buffer options = {0};
    char seed[SEED_WORDS * sizeof("0123456789abcdef")] = "";
    uint64_t words[SEED_WORDS];

    if (random_bytes(words, sizeof(words), err) < 0 || kept_options_copy(&options, NULL, err) < 0)
        return -1;
    for (size_t i = 0; i < SEED_WORDS; i++)
        snprintf(strchr(seed, '\0'), sizeof("0123456789abcdef"), "%016" PRIx64, words[i]);
    wire_add_text(&options, CONTROL_SEED_KEY, seed);
    if (!options.failed) {
        struct frame frame = buffered_frame(&options);

        wire_add_text(settings, "seed", frame_text(&frame, CONTROL_SEED_KEY));
    }
    return kept_options_replace(&options, err);
}

static const char *variable(const char *name)
{
    const char *value = getenv(name);

    return value && value[0] ? value : NULL;
}

static int write_settings(const struct settings *settings, struct error *err)
{
    static const char *const proxies[][2] = {
        {"https_proxy", "HTTPS_PROXY"}, {"http_proxy", "HTTP_PROXY"}, {"no_proxy", "NO_PROXY"}};
    struct wire_buffer frame = {0};

    control_begin(&frame, CONTROL_SETTINGS);
    settings_add_list(&frame, "allow", &settings->allow);
    settings_add_list(&frame, "deny", &settings->deny);
    settings_add_list(&frame, "secret", &settings->secrets);
    for (size_t i = 0; i < ARRAY_SIZE(proxies); i++)
        wire_add_text(&frame, proxies[i][0], variable(proxies[i][0]) ?: variable(proxies[i][1]));
    wire_add_text(&frame, "own_roots", variable("SSL_CERT_FILE") ? "1" : NULL);

    int fd = add_seed(&frame, err) < 0 ? -1 : frame_to_file(&frame, err);
    wire_buffer_free(&frame);
    return fd;
}

/* A host with none still serves the guests whose TLS is not ended. */
static int open_roots(int *fd, struct error *err)
{
    static const char *const usual[] = {"/etc/ssl/certs/ca-certificates.crt",
                                        "/etc/pki/tls/certs/ca-bundle.crt",
                                        "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"};
    const char *chosen = variable("SSL_CERT_FILE");

    for (size_t i = 0; *fd < 0 && i < ARRAY_SIZE(usual); i++)
        *fd = open(chosen ? chosen : usual[i], O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (*fd < 0 && chosen)
        return error_config(
            err, "cannot read %s, which SSL_CERT_FILE names: %m; change or unset it", chosen);
    return 0;
}

int egress_process_start(struct egress_process *process, struct error *err)
{
    const struct guest_plan *plan = process->plan;
    AUTO_CLOSE int roots_fd = -1;

    if (!site_needs_relay(&plan->settings))
        return 0;
    if (plan->link.kind != LINK_NONE)
        return error_config(err, "this snapshot's guest has a network interface, so --allow needs "
                                 "--net user, and takes only addresses");

    AUTO_CLOSE int settings_fd =
        open_roots(&roots_fd, err) < 0 ? -1 : write_settings(&plan->settings, err);
    if (settings_fd < 0)
        return -1;

    AUTO_CLOSE int reports_fd = report_pipe_open(&process->events.pipe);
    if (reports_fd < 0)
        return error_host(err, "cannot create a pipe: %m");
    _Static_assert(EGRESS_FD_COUNT == RELAY_FD_CHANNEL + 4, "they follow the channel");
    return relay_process_start(&process->relay, EGRESS_HELPER_PATH,
                               (int[]){settings_fd, roots_fd, reports_fd}, 3, err);
}

int egress_process_listen(struct egress_process *process, struct error *err)
{
    if (!egress_process_runs(process))
        return 0;
    reactor_close(process->relay.reactor, &process->listener);

    int fd = monitor_listen(EGRESS_PORT, err);
    if (fd >= 0 && reactor_watch(process->relay.reactor, &process->listener, fd, EPOLLIN) < 0)
        return error_host(err, "cannot watch for the guest's connections: %m");
    return fd < 0 ? -1 : 0;
}

static void add_setup(struct egress_process *process, struct wire_buffer *request)
{
    process->guest_has_ca |= site_needs_trust(&process->plan->settings);
    wire_add_text(request, "dns", EGRESS_RESOLVER);
    wire_add_text(request, "trust",
                  process->guest_has_ca || variable("SSL_CERT_FILE") ? "1" : NULL);
}

size_t egress_process_add_request(struct egress_process *process, struct wire_buffer *requests)
{
    if (!egress_process_runs(process))
        return 0;
    wire_begin(requests, FRAME_EGRESS);
    add_setup(process, requests);
    return 1;
}

static int check_new_rules(const struct egress_process *process, const struct settings *next,
                           bool *needs_setup, struct error *err)
{
    const struct guest_plan *plan = process->plan;
    enum life_phase phase = life_phase(process->life);

    *needs_setup = (site_needs_relay(next) && !egress_process_runs(process)) ||
                   (site_needs_trust(next) && !process->guest_has_ca) ||
                   (process->repeats_setup && phase == LIFE_RUNNING);
    if (plan->link.kind != LINK_NONE)
        return error_config(err,
                            "guest %s has a network interface, whose rules cannot change; start "
                            "it without --net",
                            plan->name);
    if (*needs_setup && phase == LIFE_PAUSED && process->life->may_have_moved)
        return life_explain_undecided(process->life, NULL, err);
    if (phase == LIFE_STARTING || phase >= LIFE_STOPPING ||
        (*needs_setup && phase != LIFE_RUNNING && phase != LIFE_ASLEEP))
        return error_busy(err, "guest %s is not running, and cannot take these rules now; %s",
                          plan->name, phase == LIFE_PAUSED ? "resume it" : "try again");
    return 0;
}

static int keep_rules(const struct guest_plan *plan, const struct frame *rules, struct error *err)
{
    struct wire_buffer options = {0};

    if (kept_options_copy(&options, (const char *[]){"allow", "deny", NULL}, err) < 0)
        return -1;
    add_fields(&options, rules);

    struct frame changed = options.failed ? (struct frame){0} : buffered_frame(&options);
    if (options.failed || sleeper_keep_options(plan, &changed, err) == 0)
        return kept_options_replace(&options, err);
    wire_buffer_free(&options);
    return -1;
}

static int adopt_rules(struct egress_process *process, int rules_fd, bool *needs_setup,
                       struct error *err)
{
    struct settings *settings = &process->plan->settings, given = {0}, next = *settings;
    AUTO_FREE char *storage = NULL;
    struct frame rules;

    bool failed = frame_from_file(rules_fd, CONTROL_SETTINGS, &rules, &storage, err) < 0 ||
                  settings_read(&rules, &given, err) < 0;
    next.allow = given.allow;
    next.deny = given.deny;
    failed = failed || check_new_rules(process, &next, needs_setup, err) < 0 ||
             keep_rules(process->plan, &rules, err) < 0;
    if (!failed) {
        char *older = process->rules_storage;

        given.allow = settings->allow;
        given.deny = settings->deny;
        *settings = next;
        process->rules_storage = storage;
        storage = older;
    }
    settings_free(&given);
    return failed ? -1 : 0;
}

int egress_process_set_rules(struct egress_process *process, struct control_message *message,
                             struct error *err)
{
    const struct settings *settings = &process->plan->settings;
    struct wire_buffer order = {0};
    bool needs_setup;

    if (adopt_rules(process, message->fds[1], &needs_setup, err) < 0)
        return -1;
    report_pipe_attend(&process->events.pipe);
    record_event(process->events.record, "policy",
                 json_pack("{so so}", "allow", json_texts(&settings->allow, ""), "deny",
                           json_texts(&settings->deny, "")));
    if (!egress_process_runs(process) &&
        (egress_process_start(process, err) < 0 ||
         (life_phase(process->life) != LIFE_ASLEEP && egress_process_listen(process, err) < 0)))
        return -1;
    if (!egress_process_runs(process))
        return 0;
    control_begin(&order, CONTROL_SET_RULES);
    process->repeats_setup |= needs_setup;
    if (needs_setup)
        add_setup(process, &order);
    /* The old rules must not stay in force. */
    if (control_send(process->relay.channel.fd, &order, message->fds, 2, MSG_DONTWAIT) < 0) {
        error_set(err, ERROR_HOST,
                  "the guest's relay did not take the new rules, so the guest is stopped: %m");
        life_stop(process->life, THIMBLE_END_ERROR, err->message);
        return -1;
    }
    close_fd(&message->fds[0]);
    return 0;
}
