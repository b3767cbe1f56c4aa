#include "tools/bench/compare.h"

#include "tools/bench/plan.h"

#include <string.h>

void compare_cases(json_t *result, size_t subject, size_t reference)
{
    const json_t *cases = json_object_get(result, "cases");
    struct samples above = result_samples(result_at(json_array_get(cases, subject), "ready"));
    struct samples below = result_samples(result_at(json_array_get(cases, reference), "ready"));
    struct interval interval = {0};

    if (above.values && below.values) {
        bool known = samples_ratio_interval(above, below, &interval);

        json_array_append_new(json_object_get(result, "comparisons"),
                              json_pack("{sI sI sf so sf}", "case", (json_int_t)subject,
                                        "reference", (json_int_t)reference, "ratio",
                                        samples_median(above) / samples_median(below), "ratio_ci95",
                                        result_interval(known, interval), "difference_ms",
                                        samples_median(above) - samples_median(below)));
    }
    free(above.values);
    free(below.values);
}

static bool agree(const json_t *a, const json_t *b, const char *path)
{
    return result_at(a, path) == result_at(b, path) ||
           json_equal(result_at(a, path), result_at(b, path));
}

/* Versions and kernels may differ: they are what one compares. */
static bool is_same_machine(const json_t *a, const json_t *b)
{
    return agree(a, b, "monitor.name") && agree(a, b, "cpus") && agree(a, b, "memory_bytes") &&
           agree(a, b, "parallel") && agree(a, b, "start");
}

static void add_note(json_t *result, const char *text)
{
    json_t *notes = json_object_get(result, "notes");

    for (size_t i = 0; i < json_array_size(notes); i++) {
        if (strcmp(json_string_value(json_array_get(notes, i)), text) == 0)
            return;
    }
    json_array_append_new(notes, json_string(text));
}

static void add_case(json_t *result, const json_t *original, const char *age)
{
    json_t *copy = json_deep_copy(original);

    json_object_set_new(copy, "label", json_sprintf("%s: %s", age, result_text(copy, "label")));
    json_array_append_new(json_object_get(result, "cases"), copy);
}

/* Each new case goes with the first old one of its machine that is still free. */
static void pair_cases(json_t *result, const json_t *old_cases, const json_t *new_cases)
{
    bool taken[2 * PLAN_CASES_MAX] = {0};
    size_t count = 0;

    for (size_t i = 0; i < json_array_size(new_cases) && count < ARRAY_SIZE(taken); i++) {
        for (size_t j = 0; j < min_u64(json_array_size(old_cases), ARRAY_SIZE(taken)); j++) {
            if (taken[j] ||
                !is_same_machine(json_array_get(old_cases, j), json_array_get(new_cases, i)))
                continue;
            taken[j] = true;
            if (!agree(json_array_get(old_cases, j), json_array_get(new_cases, i), "reseeds"))
                add_note(result, "Reseeding was off in only one of the two.");
            add_case(result, json_array_get(old_cases, j), "old");
            add_case(result, json_array_get(new_cases, i), "new");
            compare_cases(result, count + 1, count);
            count += 2;
            break;
        }
    }
}

json_t *compare_results(const json_t *old, const json_t *new, struct error *err)
{
    if (!agree(old, new, "benchmark") || !agree(old, new, "host.clock")) {
        error_config(err, "one is of %s in %s and the other of %s in %s; give two of a kind",
                     result_text(old, "benchmark"), result_unit(old), result_text(new, "benchmark"),
                     result_unit(new));
        return NULL;
    }
    if (!agree(old, new, "workload")) {
        error_config(err, "they are of different workloads; time the same command in both");
        return NULL;
    }

    json_auto_t *result = json_deep_copy(new);
    json_object_set_new(result, "cases", json_array());
    json_object_set_new(result, "comparisons", json_array());
    json_object_set_new(result, "notes", json_array());
    if (!agree(old, new, "host"))
        add_note(result, "The old result is from another host, or settings.");
    if (!agree(old, new, "devices") || !agree(old, new, "huge_pages"))
        add_note(result, "The old result had other devices or pages.");
    if (!agree(old, new, "rootfs") || !agree(old, new, "scratch") || !agree(old, new, "setup"))
        add_note(result, "The old result had another --rootfs, --scratch or --setup.");
    if (result_at(old, "file_system") && !agree(old, new, "file_system"))
        add_note(result, "The old result had its files on another file system.");
    pair_cases(result, json_object_get(old, "cases"), json_object_get(new, "cases"));
    if (json_array_size(json_object_get(result, "cases")) == 0) {
        error_config(
            err, "they share no case; measure the same monitor, start, vCPUs and memory in both");
        return NULL;
    }
    return json_incref(result);
}
