#include "host/image/tool/progress.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#define FIRST_REPORT_NS      NS_PER_S
#define TERMINAL_INTERVAL_NS (200 * NS_PER_MS)
#define LOG_INTERVAL_NS      (5 * NS_PER_S)
#define FORWARD_INTERVAL_NS  (50 * NS_PER_MS)
#define CLEAR_LINE           "\r\033[K"

void progress_begin(struct progress *progress, uint64_t total_bytes, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(progress->position.stage, sizeof(progress->position.stage), format, arguments);
    va_end(arguments);
    progress->position.done_bytes = 0;
    progress->position.total_bytes = total_bytes;
    if (progress->next_report_ns == 0)
        progress->next_report_ns = monotonic_ns() + FIRST_REPORT_NS;
}

void progress_advance(struct progress *progress, uint64_t bytes)
{
    progress->position.done_bytes += bytes;
    if (!progress->is_enabled || monotonic_ns() < progress->next_report_ns)
        return;

    if (progress->forward) {
        progress->forward(progress);
        progress->next_report_ns = monotonic_ns() + FORWARD_INTERVAL_NS;
        return;
    }

    bool is_terminal = isatty(STDERR_FILENO);
    progress_end(progress);
    fprintf(stderr, "thimble: %s: %" PRIu64, progress->position.stage,
            progress->position.done_bytes / MIB);
    if (progress->position.total_bytes > 0)
        fprintf(stderr, " of %" PRIu64, progress->position.total_bytes / MIB);
    fputs(is_terminal ? " MiB" : " MiB\n", stderr);
    progress->has_open_line = is_terminal;
    progress->next_report_ns =
        monotonic_ns() + (is_terminal ? TERMINAL_INTERVAL_NS : LOG_INTERVAL_NS);
}

void progress_end(struct progress *progress)
{
    if (progress->has_open_line)
        fputs(CLEAR_LINE, stderr);
    progress->has_open_line = false;
}
