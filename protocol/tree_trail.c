#include "protocol/tree.h"

#include <stdio.h>
#include <string.h>

void tree_trail_set(struct tree_trail *trail, unsigned depth, const char *name)
{
    size_t start = depth > 0 ? trail->lengths[depth - 1] : 0;
    bool needs_slash = start > 0 && trail->text[start - 1] != '/';

    (void)snprintf(trail->text + start, sizeof(trail->text) - start, "%s%s", needs_slash ? "/" : "",
                   name);
    trail->lengths[depth] = strlen(trail->text);
}
