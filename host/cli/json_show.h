/* Turns the library's JSON into lines for people. What a guest sent stays text. */
#pragma once

#include "base/util.h"

#include <jansson.h>

#define SHOWN_LINE_BYTES 8192

/* It starts zeroed. What does not fit is left off. */
struct shown_line {
    size_t length;
    char text[SHOWN_LINE_BYTES];
};

/* "-" and 0 for what is missing, or of another type. */
const char *text_member(const json_t *object, const char *key);
long long number_member(const json_t *object, const char *key);

void show(struct shown_line *line, const char *format, ...) PRINTF_LIKE(2);
/* A string is quoted where a shell would need that, and anything else is shown as JSON. */
void show_value(struct shown_line *line, const json_t *value);
/* The members `arguments` and `truncated`, as a command line. */
void show_arguments(struct shown_line *line, const json_t *command);
