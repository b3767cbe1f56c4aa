#include "tools/bench/timeline.h"

#include "host/common/public_error.h"

#include <math.h>
#include <stdarg.h>
#include <string.h>

/* In pixels. */
#define WIDTH       1000
#define MARGIN      24
#define PLOT_RIGHT  (WIDTH - 84)
#define BAR_HEIGHT  22
#define LINE_HEIGHT 18
/* A generous mean for the font at its size, since a viewer chooses the font. */
#define LETTER_WIDTH 7.0

#define LABEL_LETTERS_MAX 48
#define DOTS_MAX          300
#define INITCALLS_SHOWN   12
#define TEXT_BYTES        1024

/* The monitor's phases are blue and green, and the guest's are warm. */
static const struct colour {
    const char *phase, *fill;
} colours[] = {
    {"process start", "#9ecae1"},
    {"configuration", "#c7e9c0"},
    {"memory and devices", "#74c476"},
    {"load", "#6baed6"},
    {"KVM set-up", "#bcbddc"},
    {"jail", "#66c2b5"},
    {"first instruction", "#807dba"},
    {"KVM entry", "#d4b9da"},
    {"monitor", "#b4c0cc"},
    {"fork", "#8da0cb"},
    {"monitor and early kernel", "#b4c0cc"},
    {"load and guest", "#d9c3a5"},
    {"early kernel", "#f7e3a1"},
    {"kernel", "#fdd0a2"},
    {"device probes", "#fdae6b"},
    {"init", "#f1756b"},
    {"guest", "#fdd0a2"},
    {"guest and command", "#fdae6b"},
    {"command", "#f1756b"},
    {"other", "#d0d0d0"},
};

struct picture {
    FILE *file;
    const json_t *result, *cases;
    double y;          /* Where the next part begins. */
    double left, unit; /* The plot's origin, and its pixels to a millisecond. */
    bool used[ARRAY_SIZE(colours)];
};

/* All text goes through here, since some came from a guest or a file. */
static void put_escaped(FILE *file, const char *text)
{
    char clean[TEXT_BYTES];

    text_sanitize(clean, sizeof(clean), text, strlen(text));
    for (const char *next = clean; *next; next++) {
        /* U+FFFE and U+FFFF are valid UTF-8, but not XML. */
        if (strncmp(next, "\xef\xbf\xbe", 3) == 0 || strncmp(next, "\xef\xbf\xbf", 3) == 0) {
            fputc('?', file);
            next += 2;
        } else if (strchr("<>&\"'", *next)) {
            fprintf(file, "&#%d;", *next);
        } else {
            fputc(*next, file);
        }
    }
}

PRINTF_LIKE(5)
static void draw_text(const struct picture *picture, double x, double y, const char *style,
                      const char *format, ...)
{
    char text[TEXT_BYTES];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    fprintf(picture->file, "<text x=\"%.1f\" y=\"%.1f\" class=\"%s\">", x, y, style);
    put_escaped(picture->file, text);
    fputs("</text>\n", picture->file);
}

#define draw_line_of_text(picture, style, ...)                                                     \
    draw_text(picture, MARGIN, (picture)->y += LINE_HEIGHT, style, __VA_ARGS__)

static double x_of(const struct picture *picture, double time_ms)
{
    return fmin(picture->left + fmax(time_ms, 0) * picture->unit, PLOT_RIGHT);
}

/* Sets the scale, and draws a grid of round steps for `height` pixels of rows. */
static void draw_axis(struct picture *picture, const char *title, double most_ms, double height)
{
    most_ms = fmin(fmax(most_ms, 0.01), 1e12);
    double step_ms = pow(10, floor(log10(most_ms)));
    step_ms /= most_ms / step_ms < 2 ? 5 : most_ms / step_ms < 5 ? 2 : 1;
    int steps = (int)ceil(most_ms / step_ms);

    picture->unit = (PLOT_RIGHT - picture->left) / (steps * step_ms);
    picture->y += LINE_HEIGHT;
    draw_line_of_text(picture, "head", "%s, in %s", title, result_unit(picture->result));
    picture->y += LINE_HEIGHT + 8;
    for (int i = 0; i <= steps; i++) {
        double x = x_of(picture, i * step_ms);

        draw_text(picture, x, picture->y - 6, "tick", "%g", i * step_ms);
        fprintf(picture->file, "<path d=\"M%.1f %.1fv%.1f\" stroke=\"#e2e2e2\"/>\n", x,
                picture->y - 2, height + 6);
    }
    picture->y += 4;
}

static void draw_box(const struct picture *picture, double begin_ms, const json_t *part,
                     double height, const char *fill)
{
    double x = x_of(picture, begin_ms), time_ms = fmax(result_number(part, "ms"), 0);

    fprintf(picture->file,
            "<rect x=\"%.2f\" y=\"%.1f\" width=\"%.2f\" height=\"%.0f\" fill=\"%s\"><title>", x,
            picture->y, x_of(picture, begin_ms + time_ms) - x, height, fill);
    put_escaped(picture->file, result_text(part, "name"));
    fprintf(picture->file, ": %.3f</title></rect>\n", time_ms);
}

static void draw_label(const struct picture *picture, const char *label, double height)
{
    draw_text(picture, picture->left - 10, picture->y + height / 2 + 4, "label", "%.*s",
              LABEL_LETTERS_MAX, label);
}

static const char *fill_of(struct picture *picture, const char *phase)
{
    size_t i = 0;

    while (i < ARRAY_SIZE(colours) - 1 && strcmp(colours[i].phase, phase) != 0)
        i++;
    picture->used[i] = true;
    return colours[i].fill;
}

/* The phases that end by `until_ms`. Each shows as much of its name and time as fits. */
static void draw_phases(struct picture *picture, const json_t *subject, double until_ms)
{
    const json_t *phases = result_at(subject, "profile.phases");
    double begin_ms = 0;

    draw_label(picture, result_text(subject, "label"), BAR_HEIGHT);
    for (size_t i = 0; i < json_array_size(phases); i++) {
        const json_t *phase = json_array_get(phases, i);
        const char *name = result_text(phase, "name");
        double time_ms = fmax(result_number(phase, "ms"), 0);
        double letters = time_ms * picture->unit / LETTER_WIDTH;
        double middle = x_of(picture, begin_ms + time_ms / 2);
        int digits = snprintf(NULL, 0, "%.2f", time_ms);

        /* Each time is rounded to a microsecond. */
        if (begin_ms + time_ms > until_ms + 0.01)
            break;
        draw_box(picture, begin_ms, phase, BAR_HEIGHT, fill_of(picture, name));
        if (letters > (double)strlen(name) + 1 + digits)
            draw_text(picture, middle, picture->y + 15, "in", "%s %.2f", name, time_ms);
        else if (letters > digits)
            draw_text(picture, middle, picture->y + 15, "in", "%.2f", time_ms);
        begin_ms += time_ms;
    }
}

/* An even choice of the timed runs, with the fastest and the slowest, and a stroke at the median.
 */
static void draw_runs(const struct picture *picture, const json_t *subject)
{
    struct samples samples = result_samples(result_at(subject, "ready"));
    AUTO_FREE double *values = samples.values;
    size_t dots = min_u64(samples.count, DOTS_MAX);
    double y = picture->y + BAR_HEIGHT + 8;

    if (!values)
        return;
    for (size_t i = 0; i < dots; i++)
        fprintf(picture->file, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"2.5\" opacity=\".3\"/>\n",
                x_of(picture, values[i * (samples.count - 1) / max_u64(dots - 1, 1)]), y);
    fprintf(picture->file, "<path d=\"M%.1f %.1fv12\" stroke=\"#000\"/>\n",
            x_of(picture, samples_median(samples)), y - 6);
    draw_text(picture, WIDTH - MARGIN, picture->y + 15, "label sum", "%.2f",
              samples_median(samples));
}

/* The greatest number at `path` in any case. `count` is how many have one. */
static double greatest(const struct picture *picture, const char *path, double *count)
{
    double most = 0;

    *count = 0;
    for (size_t i = 0; i < json_array_size(picture->cases); i++) {
        const json_t *number = result_at(json_array_get(picture->cases, i), path);

        most = fmax(most, json_number_value(number));
        *count += number != NULL;
    }
    return most;
}

static void draw_whole(struct picture *picture)
{
    const double row_height = BAR_HEIGHT + 22;
    double count;
    double most_ms = fmax(greatest(picture, "ready.max_ms", &count),
                          greatest(picture, "profile.total_ms", &count));

    draw_axis(picture, result_title(picture->result), most_ms,
              (double)json_array_size(picture->cases) * row_height);
    draw_text(picture, WIDTH - MARGIN, picture->y - 10, "label note", "median");
    for (size_t i = 0; i < json_array_size(picture->cases); i++) {
        draw_phases(picture, json_array_get(picture->cases, i), INFINITY);
        draw_runs(picture, json_array_get(picture->cases, i));
        picture->y += row_height;
    }
    draw_text(picture, picture->left, picture->y += LINE_HEIGHT, "note",
              "A bar is one profiled run. The dots are the timed runs, with a stroke at their "
              "median.");
}

static void draw_monitor(struct picture *picture)
{
    const double row_height = BAR_HEIGHT + 8;
    double count, most_ms = greatest(picture, "profile.first_instruction_ms", &count);

    if (count == 0)
        return;
    draw_axis(picture, "Before the guest's first instruction", most_ms, count * row_height);
    for (size_t i = 0; i < json_array_size(picture->cases); i++) {
        const json_t *subject = json_array_get(picture->cases, i);
        const json_t *until_ms = result_at(subject, "profile.first_instruction_ms");

        if (!until_ms)
            continue;
        draw_phases(picture, subject, json_number_value(until_ms));
        draw_text(picture, WIDTH - MARGIN, picture->y + 15, "label sum", "%.2f",
                  json_number_value(until_ms));
        picture->y += row_height;
    }
}

static void draw_legend(struct picture *picture)
{
    double x = MARGIN;

    picture->y += LINE_HEIGHT + 10;
    for (size_t i = 0; i < ARRAY_SIZE(colours); i++) {
        double width = 26 + LETTER_WIDTH * (double)strlen(colours[i].phase);

        if (!picture->used[i])
            continue;
        if (x + width > WIDTH - MARGIN) {
            x = MARGIN;
            picture->y += LINE_HEIGHT;
        }
        fprintf(picture->file,
                "<rect x=\"%.1f\" y=\"%.1f\" width=\"12\" height=\"12\" fill=\"%s\"/>\n", x,
                picture->y - 10, colours[i].fill);
        draw_text(picture, x + 17, picture->y, "note", "%s", colours[i].phase);
        x += width;
    }
}

static void draw_initcalls(struct picture *picture, const json_t *subject)
{
    const json_t *calls = result_at(subject, "initcalls");
    size_t count = min_u64(json_array_size(calls), INITCALLS_SHOWN);
    char title[TEXT_BYTES];

    if (count == 0)
        return;
    snprintf(title, sizeof(title), "The slowest initcalls under %s", result_text(subject, "label"));
    draw_axis(picture, title, result_number(json_array_get(calls, 0), "ms"),
              (double)count * LINE_HEIGHT);
    for (size_t i = 0; i < count; i++) {
        const json_t *call = json_array_get(calls, i);

        draw_label(picture, result_text(call, "name"), LINE_HEIGHT - 4);
        draw_box(picture, 0, call, LINE_HEIGHT - 4, "#fdae6b");
        draw_text(picture, WIDTH - MARGIN, picture->y + 11, "label", "%.2f",
                  result_number(call, "ms"));
        picture->y += LINE_HEIGHT;
    }
}

static void draw_heading(struct picture *picture)
{
    const json_t *result = picture->result, *first = json_array_get(picture->cases, 0);
    const char *release = result_text(first, "kernel.release");

    draw_line_of_text(picture, "title", "thimble bench %s", result_text(result, "benchmark"));
    picture->y += 4;
    draw_line_of_text(picture, "note", "Host: %s, Linux %s. %s", result_text(result, "host.cpu"),
                      result_text(result, "host.linux"), result_text(result, "date"));
    draw_line_of_text(picture, "note", "First guest: %.0f vCPU, %.0f MiB, %s%s, SHA-256 %.16s",
                      result_number(first, "cpus"), result_number(first, "memory_bytes") / MIB,
                      release[0] ? "Linux " : "kernel", release,
                      result_text(first, "kernel.sha256"));
    if (result_at(result, "workload"))
        draw_line_of_text(picture, "note", "Workload: %.120s", result_text(result, "workload"));
    if (result_caveat(result))
        draw_line_of_text(picture, "caveat", "%s", result_caveat(result));
}

static double label_width(const json_t *cases)
{
    size_t letters = result_at(json_array_get(cases, 0), "initcalls") ? 32 : 0;

    for (size_t i = 0; i < json_array_size(cases); i++)
        letters = max_u64(letters, strlen(result_text(json_array_get(cases, i), "label")));
    return LETTER_WIDTH * (double)min_u64(letters, LABEL_LETTERS_MAX);
}

/* Returns the height. */
static double draw(FILE *file, const json_t *result)
{
    struct picture picture = {file, result, result_at(result, "cases"), .y = MARGIN - 8};

    picture.left = MARGIN + label_width(picture.cases) + 10;
    draw_heading(&picture);
    draw_whole(&picture);
    draw_monitor(&picture);
    draw_legend(&picture);
    for (size_t i = 0; i < json_array_size(picture.cases); i++)
        draw_initcalls(&picture, json_array_get(picture.cases, i));
    return picture.y + MARGIN;
}

void timeline_print(FILE *file, const json_t *result)
{
    /* The height comes first in the file, so the picture is drawn twice. */
    FILE *nowhere = fopencookie(NULL, "w", (cookie_io_functions_t){0});
    double height = nowhere ? draw(nowhere, result) : WIDTH;

    if (nowhere)
        fclose(nowhere);
    fprintf(file,
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%.0f\" "
            "viewBox=\"0 0 %d %.0f\" font-family=\"sans-serif\" font-size=\"12\">\n"
            "<style>.title{font-size:18px} .title,.head,.sum{font-weight:bold} "
            ".note,.tick{fill:#555} .caveat{fill:#b02418} .label{text-anchor:end} "
            ".tick,.in{text-anchor:middle} .in{font-size:11px;pointer-events:none}</style>\n"
            "<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n",
            WIDTH, height, WIDTH, height);
    draw(file, result);
    fputs("</svg>\n", file);
}
