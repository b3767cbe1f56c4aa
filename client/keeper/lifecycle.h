/* The changes of a guest's state. Asking for the state that it is in is no error. */
#pragma once

#include "client/keeper/keeper.h"

/* Boots or clones it. */
int guest_start(struct keeper *keeper, struct error *err);

int guest_pause(struct keeper *keeper, struct error *err);
/* Resumes or wakes it. */
int guest_resume(struct keeper *keeper, struct error *err);

/* The caller has made sure that nothing is attached. */
int guest_sleep(struct keeper *keeper, struct error *err);
int guest_wake(struct keeper *keeper, struct error *err);

/* Ends it, first writing out the disks that outlast it, and reaps its processes. */
void guest_finish(struct keeper *keeper);
