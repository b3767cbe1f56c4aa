/* Runs the distribution's file-system tools. */
#pragma once

#include "base/error.h"

#include <sys/types.h>

/* The path by which a program reaches the file that it is to write. */
#define PROGRAM_OUTPUT "/proc/self/fd/3"

struct program {
    const char *name;
    pid_t pid;
    int input;    /* A pipe to its stdin. */
    int messages; /* What it prints. */
};

/* If it is not installed, the error names `package`. */
int program_start(struct program *program, const char *arguments[], const char *package,
                  int output_fd, struct error *err);

/* Ends its input and waits. If it failed, the error quotes it. */
int program_finish(struct program *program, struct error *err);
