/* The page from top to bottom. */
#include "tools/surface/html.h"

#include <stdio.h>

/* Far above any real report. The work on a file grows with the square of its parts. */
#define PARTS_MAX 256

static const unsigned char style[] = {
#include "tools/surface/html_style.inc"
};

static void begin(const json_t *report)
{
    const char *architecture = text_at(report, "architecture");

    html("<!DOCTYPE html>\n<html lang=en>\n<head>\n<meta charset=utf-8>\n"
         "<meta http-equiv=Content-Security-Policy "
         "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
         "<meta name=viewport content=\"width=device-width, initial-scale=1\">\n"
         "<title>Thimble's surface on %s</title>\n<style>\n",
         architecture);
    fwrite(style, 1, sizeof(style), stdout);
    html("</style>\n</head>\n<body>\n<h1>What a guest can reach</h1>\n"
         "<p class=lead>Thimble on %s, %s an API socket. The attacker is root in the guest, with a "
         "kernel of their own.</p>\n",
         architecture, json_is_true(json_object_get(report, "api")) ? "with" : "without");
}

static void announce_check(const json_t *check)
{
    bool agrees = json_is_true(json_object_get(check, "agrees"));

    html("<p class=\"%s\"><a href=\"#check\">The running monitor</a>, process %zu, %s this "
         "page.</p>\n",
         agrees ? "lead" : "warning", (size_t)number_at(check, "pid"),
         agrees ? "agrees with" : "differs from");
}

/* Both `headings` and `keys` end with NULL. */
static void draw_table(const json_t *records, const char *const *headings, const char *const *keys)
{
    html("<div class=wide><table class=plain>\n<thead><tr>");
    for (; *headings; headings++)
        html("<th>%s</th>", *headings);
    html("</tr></thead>\n");
    for_each_item (record, records) {
        html("<tr>");
        for (const char *const *key = keys; *key; key++) {
            html("<td>");
            html_value(json_object_get(record, *key));
            html("</td>");
        }
        html("</tr>\n");
    }
    html("</table></div>\n");
}

static void draw_ranges(const json_t *ranges)
{
    html("<section id=ranges>\n<h2>Addresses and ports</h2>\n<p>Nothing else answers.</p>\n");
    draw_table(ranges, (const char *[]){"Name", "Space", "Start", "Bytes", "Served by", NULL},
               (const char *[]){"name", "space", "start", "bytes", "served_by", NULL});
    html("</section>\n");
}

static void draw_check(const json_t *check)
{
    html("<section id=check>\n<h2>The running monitor</h2>\n"
         "<p>What the host's kernel says of the process, held against this page.</p>\n");
    draw_table(json_object_get(check, "checks"),
               (const char *[]){"Subject", "Aspect", "Verdict", "Detail", NULL},
               (const char *[]){"subject", "aspect", "verdict", "detail", NULL});
    html("</section>\n");
}

int html_page(const json_t *report, struct error *err)
{
    static const char *const parts[] = {"threads", "helpers", "processes"};
    const json_t *check = json_object_get(report, "check");

    for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
        if (json_object_size(json_object_get(report, parts[i])) > PARTS_MAX)
            return error_config(err,
                                "the report has more than %d %s; write one with `thimble surface "
                                "--json`",
                                PARTS_MAX, parts[i]);
    }
    begin(report);
    if (check)
        announce_check(check);
    html_overview(report);
    html_paths(report);
    html_monitor_calls(report);
    html_helper_calls(report);
    draw_ranges(json_object_get(report, "ranges"));
    if (check)
        draw_check(check);
    html("<footer>Drawn by <code>thimble surface</code>. A jail's layers are those that it tries; "
         "without <code>--jail strict</code>, a host may lack some. What KVM itself offers a guest "
         "is not listed.</footer>\n</body>\n</html>\n");
    return 0;
}
