/*
 * Seeded sequences of requests and kills, against the real keeper and a scripted monitor. Each ends
 * with no process and no file left, and the guest's state and counter follow a model throughout.
 */
#include "base/io.h"
#include "host/common/file_helpers.h"
#include "tests/unit/keeper/scripted_host.h"
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/pidfd.h>

/* A sanitized program takes ten times as long to start. */
#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define SEQUENCES_EACH 5
#endif
#endif
#ifndef SEQUENCES_EACH
#define SEQUENCES_EACH 100
#endif
#define BATCHES           10
#define REQUESTS_MAX      6
#define KILL_DELAY_MAX_US 4000

struct guest_model {
    const char *state;
    long counter, saved_counter; /* The second is -1 while there is no snapshot. */
    bool has_disk;
};

static unsigned sequence, seed;

#define expect(condition)                                                                          \
    ck_assert_msg(condition, "sequence %u: %s; last error: %s", sequence, #condition, error.message)

static unsigned draw(unsigned count)
{
    return (unsigned)rand_r(&seed) / 16 % count;
}

static int run_command(thimble_guest *guest, struct thimble_error *failure)
{
    long counter = box_count(guest, "count", NULL);

    *failure = error;
    return counter > 0 ? 0 : -1;
}

static int (*const actions[])(thimble_guest *guest, struct thimble_error *failure) = {
    run_command,    save_to_snap,  thimble_sleep, thimble_wake,
    thimble_resume, thimble_pause, thimble_stop,
};

/* Makes any request but a stop. */
static void make_request(thimble_guest *box, struct guest_model *model)
{
    bool is_paused = strcmp(model->state, "paused") == 0;
    bool is_asleep = strcmp(model->state, "asleep") == 0;
    __typeof__(*actions[0]) *action = actions[draw(ARRAY_SIZE(actions) - 1)];

    if (action == run_command && !is_paused) {
        expect(box_count(box, "count", NULL) == ++model->counter);
        model->state = "running";
    } else if (action == run_command || (action == thimble_pause && is_asleep)) {
        expect(action(box, &error) < 0 && error.code == THIMBLE_ERROR_BUSY);
    } else {
        expect(action(box, &error) == 0);
        if (action == save_to_snap)
            model->saved_counter = model->counter;
        if (action == thimble_sleep || action == thimble_pause)
            model->state = action == thimble_sleep ? "asleep" : "paused";
        else if (is_asleep || action == thimble_resume)
            model->state = "running";
    }
    expect(strcmp(box_state(), model->state) == 0);
}

static long number_in(const char *path)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY);
    int64_t number = -1;

    read_full(fd, &number, sizeof(number));
    return number;
}

/* A guest may outlast its keeper only asleep, and must then wake with all that it had. */
static void end_survivor(const struct guest_model *model, bool may_have_slept)
{
    thimble_guest *box = thimble_open("box", &error);

    if (box && thimble_wake(box, &error) == 0) {
        long counter = box_count(box, "count", NULL);

        expect(may_have_slept);
        expect(counter == model->counter + 1 || counter == model->counter + 2);
        expect(thimble_stop(box, &error) == 0);
    }
    thimble_close(box);
}

/* Ends the guest in one of three ways, while another request is under way. */
static void end_guest(thimble_guest *box, const struct guest_model *model)
{
    pid_t monitor = box_pid("monitor_pid");
    unsigned way = draw(monitor ? 3 : 2);
    AUTO_CLOSE int victim_fd = pidfd_open(way == 2 ? monitor : box_pid("keeper_pid"), 0);
    __typeof__(*actions[0]) *action = actions[draw(ARRAY_SIZE(actions))];
    pid_t other = in_background(action);

    usleep(draw(KILL_DELAY_MAX_US));
    if (way > 0)
        pidfd_send_signal(victim_fd, SIGKILL, NULL, 0);

    int stopped = thimble_stop(box, &error);
    bool other_succeeded = in_background_end(other) == 0;
    long written = number_in("disk");
    if (way == 1)
        end_survivor(model, !monitor || action == thimble_sleep);
    assert_nothing_is_left();

    long saved = number_in("snap/state");
    expect(way > 0 || stopped == 0);
    if (model->has_disk && way != 2 && stopped == 0)
        expect(written == model->counter + 1 ? action == run_command : written == model->counter);
    if (action == save_to_snap && other_succeeded)
        expect(saved == model->counter);
    else
        expect(saved == model->saved_counter ||
               (action == save_to_snap && saved == model->counter));
}

static thimble_guest *start_box(struct guest_model *model)
{
    AUTO_CLOSE int disk_fd = creat("disk", 0600);

    expect(ftruncate(disk_fd, 4096) == 0);
    *model = (struct guest_model){"running", 0, number_in("snap/state")};
    if (model->saved_counter >= 0 && draw(3) == 0) {
        model->counter = model->saved_counter;
        return BOX("from", "snap");
    }
    model->has_disk = draw(2);
    return model->has_disk ? BOX("memory", "1M", "disk", "disk") : BOX("memory", "1M");
}

START_TEST(no_sequence_leaves_a_process_a_file_or_a_wrong_state)
{
    struct guest_model model;

    for (sequence = _i * SEQUENCES_EACH; sequence < (_i + 1U) * SEQUENCES_EACH; sequence++) {
        seed = sequence;
        (draw(2) ? script_add : script_remove)("jitter");

        thimble_guest *box = start_box(&model);
        expect(box != NULL);
        for (unsigned left = draw(REQUESTS_MAX + 1); left > 0; left--)
            make_request(box, &model);
        end_guest(box, &model);
        thimble_close(box);
    }
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, host_open, host_close);
    tcase_add_loop_test(tests, no_sequence_leaves_a_process_a_file_or_a_wrong_state, 0, BATCHES);
}
