/* The work behind each step of life.h. Every step is in exactly one of these tables. */
#pragma once

#include "host/keeper/keeper_state.h"

typedef enum step_result keeper_step(struct keeper *keeper, struct error *err);

/* steps_start.c, with the parts of a start that a waking or an arrival needs too. */
extern keeper_step *const start_steps[STEP_COUNT];
int keeper_start_helpers(struct keeper *keeper, struct error *err);
int keeper_prepare_monitor(struct keeper *keeper, struct error *err);
int keeper_connect_link(struct keeper *keeper, struct error *err);
void keeper_report_start(struct keeper *keeper);

/* steps_save.c, with what a migration needs too. step_proceed lets the job do its next part. */
extern keeper_step *const save_steps[STEP_COUNT];
keeper_step step_pause, step_resume, step_proceed;
int keeper_check_has_api(const struct keeper *keeper, struct error *err);
enum step_result keeper_restore_from(struct keeper *keeper, struct monitor_source source,
                                     struct error *err);

/* steps_migrate.c */
extern keeper_step *const migrate_steps[STEP_COUNT];

/* steps_stop.c. step_reap ends the monitor and passt, and at the guest's end the other helpers. */
extern keeper_step *const stop_steps[STEP_COUNT];
keeper_step step_reap;
void keeper_tell_end(struct keeper *keeper);
