/* Runs thimble-image, without waiting for it. It ends when the keeper does. */
#pragma once

#include "host/keeper/life.h"
#include "host/keeper/tail.h"

struct image_tool {
    struct reactor *reactor;
    struct step_listener *listener;
    int progress_fd; /* -1 if nobody wants to see it. */
    struct child child;
    struct tail messages;
};

void image_tool_init(struct image_tool *tool, struct reactor *reactor,
                     struct step_listener *listener, int progress_fd);

/* `arguments` ends with NULL. Either descriptor may be -1. */
enum step_result image_tool_run(struct image_tool *tool, const char *const *arguments, int input_fd,
                                int output_fd, struct error *err);
void image_tool_cancel(struct image_tool *tool);
