/*
 * The monitor's messages for people: one line each, with control characters escaped. Only the
 * control thread logs; guest-facing threads report to it. Nothing here allocates, and a line that
 * a non-blocking descriptor has no room for is dropped and counted.
 */
#pragma once

#include "base/util.h"

enum log_level {
    LOG_OFF,
    LOG_ERROR,
    LOG_WARNING,
    LOG_INFO,
    LOG_DEBUG
};

/* Until these are called, warnings and errors go to stderr. Errors always go there too. */
void log_set_fd(int fd);
void log_set_level(enum log_level level);
/* Whether every line names its level, or warnings alone. */
void log_show_level(bool show);

void log_line(enum log_level level, const char *format, ...) PRINTF_LIKE(2);
uint64_t log_lost_lines(void);

#define log_error(...)   log_line(LOG_ERROR, __VA_ARGS__)
#define log_warning(...) log_line(LOG_WARNING, __VA_ARGS__)
#define log_info(...)    log_line(LOG_INFO, __VA_ARGS__)
