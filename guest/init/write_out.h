/* Writes the guest's file systems and disks out, and finds out whether anything was lost. */
#pragma once

#include "base/error.h"

/*
 * Both go through everything, and report the first failure since the boot, also one of write-back
 * in the background. What was lost stays lost, so after one failure every later call fails too.
 */
int write_out_all(struct error *err);

/* Also leaves each file system clean. Whatever writes to one afterwards waits for ever. */
int write_out_and_seal(struct error *err);
