#include "tools/bench/usage.h"

#include "host/common/values.h"
#include "tools/bench/host_facts.h"

#include <glob.h>
#include <string.h>

#define MAPPINGS_MAX 4096

struct mapping {
    uint64_t start, end, private_kib, resident_kib;
    bool writable;
};

json_t *usage_exits(pid_t pid)
{
    char pattern[128], value[32];
    glob_t files;

    snprintf(pattern, sizeof(pattern), "/sys/kernel/debug/kvm/%d-*/{*exit*,hypercalls,pf_taken}",
             (int)pid);
    json_t *counts = glob(pattern, GLOB_BRACE, NULL, &files) == 0 ? json_object() : NULL;
    for (size_t i = 0; counts && i < files.gl_pathc; i++) {
        host_read_line(files.gl_pathv[i], "", value, sizeof(value));
        if (value[0])
            json_object_set_new(counts, strrchr(files.gl_pathv[i], '/') + 1,
                                json_integer(strtoll(value, NULL, 10)));
    }
    globfree(&files);
    if (json_object_size(counts) > 0)
        return counts;
    json_decref(counts);
    return NULL;
}

json_t *usage_exits_since(pid_t pid, const json_t *before)
{
    json_t *counts = usage_exits(pid), *count;
    const char *name;

    json_object_foreach(counts, name, count)
    {
        json_integer_set(count, json_integer_value(count) -
                                    json_integer_value(json_object_get(before, name)));
    }
    return counts;
}

static size_t read_mappings(FILE *smaps, struct mapping *mappings)
{
    AUTO_FREE char *line = NULL;
    size_t capacity = 0, count = 0;

    while (getline(&line, &capacity, smaps) > 0) {
        const char *value;
        char *rest;
        uint64_t start = strtoull(line, &rest, 16);

        if (*rest == '-') {
            if (count == MAPPINGS_MAX)
                return 0;
            uint64_t end = strtoull(rest + 1, &rest, 16);
            mappings[count++] =
                (struct mapping){start, end, .writable = skip_prefix(rest, " rw") != NULL};
        } else if (count > 0 && (value = skip_prefix(line, "Anonymous:"))) {
            mappings[count - 1].private_kib = strtoull(value, NULL, 10);
        } else if (count > 0 && (value = skip_prefix(line, "Rss:"))) {
            mappings[count - 1].resident_kib = strtoull(value, NULL, 10);
        }
    }
    return count;
}

/* How many writable mappings from `first` on make up just the guest's size without a gap, or 0. */
static size_t guest_span(const struct mapping *first, size_t left, uint64_t guest_bytes)
{
    for (size_t i = 0; i < left && first[i].writable; i++) {
        if (i > 0 && first[i].start != first[i - 1].end)
            break;
        if (first[i].end - first->start == guest_bytes)
            return i + 1;
    }
    return 0;
}

json_t *usage_memory_from(FILE *smaps, uint64_t guest_bytes)
{
    AUTO_FREE struct mapping *mappings = calloc(MAPPINGS_MAX, sizeof(*mappings));
    size_t count = mappings ? read_mappings(smaps, mappings) : 0;
    uint64_t private_kib = 0, resident_kib = 0;
    size_t span = 0;

    for (size_t i = 0; i < count; i++) {
        if (span == 0 && (span = guest_span(&mappings[i], count - i, guest_bytes)) > 0) {
            i += span - 1;
            continue;
        }
        private_kib += mappings[i].private_kib;
        resident_kib += mappings[i].resident_kib;
    }
    return span == 0 ? NULL
                     : json_pack("{sI sI}", "private_kib", (json_int_t)private_kib, "resident_kib",
                                 (json_int_t)resident_kib);
}

json_t *usage_memory(pid_t pid, uint64_t guest_bytes)
{
    char path[64];

    snprintf(path, sizeof(path), "/proc/%d/smaps", (int)pid);
    FILE *smaps = fopen(path, "re");
    if (!smaps)
        return NULL;

    json_t *memory = usage_memory_from(smaps, guest_bytes);
    fclose(smaps);
    return memory;
}
