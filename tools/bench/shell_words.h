/* Builds a program's arguments. */
#pragma once

#include "base/util.h"

#define COMMAND_WORDS_MAX 160
#define COMMAND_BYTES     (32 * KIB)

/* Starts as zeros. */
struct shell_words {
    const char *argv[COMMAND_WORDS_MAX + 1];
    size_t count, used_bytes;
    bool overflowed;
    char text[COMMAND_BYTES];
};

/* One argument, whatever it holds. */
void command_add(struct shell_words *command, const char *format, ...) PRINTF_LIKE(2);

/* Fixed arguments, with a space between each two. */
void command_add_words(struct shell_words *command, const char *words);

/* A flag, and its value as one argument. */
#define command_add_flag(command, flag, ...)                                                       \
    (command_add_words(command, flag), command_add(command, __VA_ARGS__))
