#include "host/keeper/clock_steps.h"

#include <sys/timerfd.h>

void clock_steps_follow(struct clock_steps *steps, bool guest_runs)
{
    struct error ignored;

    steps->guest_runs = guest_runs;
    /* A time that is still on its way may be out of date when it arrives. */
    if (steps->agent.talk.is_active) {
        steps->is_stale = true;
        agent_close(&steps->agent);
    }
    if (guest_runs && steps->is_stale) {
        steps->is_stale = false;
        agent_set_clock(&steps->agent, &ignored);
    }
}

static void take_step(struct fd_watch *watch)
{
    struct clock_steps *steps = CONTAINER_OF(watch, struct clock_steps, timer);
    uint64_t ticks;

    steps->is_stale |= read(watch->fd, &ticks, sizeof(ticks)) < 0 && errno == ECANCELED;
    clock_steps_follow(steps, steps->guest_runs);
}

/* A guest that will not take the time harms only itself. */
static void ignore_answer(struct step_listener *listener, const struct error *err)
{
    (void)listener;
    (void)err;
}

int clock_steps_open(struct clock_steps *steps, struct reactor *reactor, struct error *err)
{
    /* It never expires, but is cancelled by each step of the clock. */
    int fd = timerfd_create(CLOCK_REALTIME, TFD_NONBLOCK | TFD_CLOEXEC);

    steps->timer.ready = take_step;
    steps->listener.ended = ignore_answer;
    agent_init(&steps->agent, reactor, &steps->listener);
    if (reactor_watch(reactor, &steps->timer, fd, EPOLLIN) < 0 ||
        timerfd_settime(fd, TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET, &(struct itimerspec){0},
                        NULL) < 0)
        return error_host(err, "cannot watch the host's clock: %m");
    return 0;
}
