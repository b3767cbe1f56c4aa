#include "host/common/versions.h"

#include "base/io.h"

#include <stdlib.h>

#define JOURNAL_MAX_BYTES (256 * MIB)

void versions_add(int fd, uint64_t subject, uint64_t state)
{
    struct version version = {subject, state};

    write_full(fd, &version, sizeof(version));
}

static int compare_subjects(const void *first, const void *second)
{
    const struct version *a = first, *b = second;

    return (a->subject > b->subject) - (a->subject < b->subject);
}

static int compare_versions(const void *first, const void *second)
{
    const struct version *a = first, *b = second;

    return compare_subjects(a, b) ?: (a->position > b->position) - (a->position < b->position);
}

int versions_read(struct versions *versions, int fd, struct error *err)
{
    struct stat status = {0};

    fstat(fd, &status);

    size_t count = min_u64((uint64_t)status.st_size, JOURNAL_MAX_BYTES) / sizeof(struct version);
    struct version *items = calloc(count + 1, sizeof(*items));
    *versions = (struct versions){items};
    if (!items || pread_full(fd, items, count * sizeof(*items), 0) < 0)
        return error_host(err, "cannot read which files the guest has seen: %m");
    for (size_t i = 0; i < count; i++)
        items[i].position = i;
    qsort(items, count, sizeof(*items), compare_versions);
    for (size_t i = 0; i < count; i++) {
        if (i + 1 == count || items[i].subject != items[i + 1].subject)
            items[versions->count++] = items[i];
    }
    return 0;
}

const struct version *versions_find(const struct versions *versions, uint64_t subject)
{
    return bsearch(&(struct version){subject}, versions->items, versions->count,
                   sizeof(struct version), compare_subjects);
}
