/*
 * A report as one page of HTML on stdout, with no script and no outside resource. The report may
 * come from a stranger's file, so any key may be missing or of another type.
 */
#pragma once

#include "tools/surface/surface_report.h"

/* html_page.c */

/* It prints nothing if it fails. */
int html_page(const json_t *report, struct error *err);

/* html_picture.c */

void html_overview(const json_t *report);
void html_paths(const json_t *report);

/* html_matrix.c */

void html_monitor_calls(const json_t *report);
void html_helper_calls(const json_t *report);

/* html_text.c: all output goes through these, so that no text of a report can become markup. */

/* `markup` is a literal. It may have %s, which is escaped, and %zu. */
void html(const char *markup, ...) __attribute__((format(printf, 1, 2)));
void html_value(const json_t *value);
/* A label and its value: a text, or a list of names. Nothing, if that is missing or empty. */
void html_field(const char *label, const json_t *value);
/* "3 system calls", with the number in bold. */
void html_count(size_t count, const char *singular);
