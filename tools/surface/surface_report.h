/* A report is a JSON object; docs/surface.md gives its keys. Running out of memory ends the
 * program. */
#pragma once

#include "tools/surface/model.h"
#include "vmm/thread_plan.h"

#include <jansson.h>

#define REPORT_FORMAT 1

#define AUTO_JSON json_auto_t

json_t *report_make(const struct model *model, struct error *err);

struct surface_range {
    const char *name;
    const char *space; /* "memory" or "port" */
    uint64_t start, size_bytes;
    const char *served_by; /* "hardware", "kvm" or "monitor" */
};

void surface_add_range(json_t *ranges, struct surface_range range);

/* arch/: adds what lies beside RAM, the platform registers and the devices. */
void surface_add_arch_ranges(json_t *ranges, const struct machine *machine);
/* The kind of a KVM device that the control thread keeps for snapshots, or NULL. */
extern const char *const surface_arch_descriptor;

/* spec_report.c */

json_t *report_calls(const struct jail_spec *spec, unsigned role, bool optional);
json_t *report_layers(const struct jail_spec *spec, bool has_root);
json_t *report_limits(const struct jail_spec *spec);
const char *report_use(enum jail_use use);

/* helper_report.c */

json_t *report_helpers(void);

/* process_report.c */

/* The "from" of bytes that no device of the guest's carries. */
#define FROM_OUTSIDE "outside"

json_t *report_processes(void);

/* descriptors.c */

json_t *descriptors_of_thread(const struct model *model, const struct thread_plan *thread);
json_t *descriptors_of_control(const struct model *model);
/* Of the thread that watches a page fault handler. */
json_t *descriptors_of_watcher(void);
/* The kind of what a link in a /proc/PID/fd leads to, or NULL if it is gone. */
const char *descriptor_kind(const char *link);

/* surface_print.c */

void print_table(const json_t *report);
/* A column for each of `keys`, which ends with NULL. */
void print_rows(const json_t *records, const char *indent, const char *const *keys);
/* Each record is one line, so that a change to a stored report is easy to review. */
void print_json(const json_t *value);
/* A value as one line with no control characters, to be freed. */
char *value_text(const json_t *value);

/* diff.c */

json_t *report_load(const char *path, struct error *err);
/* Returns {"added": [fact...], "removed": [fact...]}. */
json_t *report_diff(const json_t *old, const json_t *new);

static inline const char *text_at(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key)) ?: "";
}

static inline json_int_t number_at(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

/* A set of texts is an object, whose keys they are. */
static inline void add_to_set(json_t *set, const char *text)
{
    json_object_set_new(set, text, json_null());
}

/* An array of an object's keys, in order. */
json_t *sorted_keys(json_t *object);

#define for_each_item(item, array)                                                                 \
    for (size_t item##_index = 0, item##_go = 1; item##_go; item##_go = 0)                         \
        for (json_t * (item); ((item) = json_array_get(array, item##_index)); item##_index++)
