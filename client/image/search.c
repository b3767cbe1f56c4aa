#include "client/image/search.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool search_list(const char *list, const char *name, char path[PATH_MAX])
{
    while (list && *list) {
        size_t length = strcspn(list, ":");

        if (length > 0 && snprintf(path, PATH_MAX, "%.*s/%s", (int)length, list, name) < PATH_MAX &&
            access(path, X_OK) == 0)
            return true;
        list += length + (list[length] == ':');
    }
    return false;
}

bool search_program(const char *name, char path[PATH_MAX])
{
    return search_list(getenv("PATH"), name, path) ||
           search_list("/usr/bin:/usr/sbin:/bin:/sbin", name, path);
}
