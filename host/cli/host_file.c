#include "host/cli/host_file.h"

#include "host/common/values.h"

#include <stdio.h>
#include <string.h>

void host_read_line(const char *path, const char *prefix, char *value, size_t size)
{
    FILE *file = fopen(path, "re");
    AUTO_FREE char *line = NULL;
    const char *rest = NULL;
    size_t capacity = 0;

    while (file && !rest && getline(&line, &capacity, file) > 0)
        rest = skip_prefix(line, prefix);
    rest = rest ? rest : "";
    snprintf(value, size, "%.*s", (int)strcspn(rest, "\n"), rest);
    if (file)
        fclose(file);
}
