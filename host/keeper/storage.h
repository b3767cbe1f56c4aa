/* The disks of a guest that boots: its root image, those of --disk, and its writable layer. */
#pragma once

#include "host/keeper/image_tool.h"
#include "host/keeper/keeper_process.h"

struct storage {
    struct step_listener *listener;
    struct guest_plan *plan;
    struct wire_buffer *defaults; /* Gains the image's defaults for commands. */
    int rootfs_fd; /* The caller's pipe or file that --rootfs names; -1 if that is a plain path. */

    /* What follows the tool's success. It may run the tool again. */
    enum step_result (*then)(struct storage *storage, struct error *err);
    int answer_fd;
    struct step_listener tool_listener;
    struct image_tool tool;
};

void storage_init(struct storage *storage, struct reactor *reactor, struct step_listener *listener,
                  struct guest_plan *plan, struct wire_buffer *defaults,
                  const struct keeper_files *files);

/* Adds the root, which is imported or pulled if it has to be. */
enum step_result storage_add_root(struct storage *storage, struct error *err);
/* Adds the other disks. It makes a scratch disk or a missing workspace, and a cloud image's files.
 */
enum step_result storage_add_others(struct storage *storage, struct error *err);
void storage_cancel(struct storage *storage);
