#include "guest/init/environment.h"

#include "guest/init/trust.h"

#include <stdio.h>
#include <string.h>

#define DEFAULTS_MAX (4 + TRUST_VARIABLES_MAX)

static int compare_names(const char *a, const char *b)
{
    size_t a_length = strcspn(a, "="), b_length = strcspn(b, "=");

    return a_length == b_length ? memcmp(a, b, a_length) : a_length < b_length ? -1 : 1;
}

/* Of two pointers into one list: by their variables' names, and then by their places. */
static int compare_places(const void *first, const void *second)
{
    char **a = *(char **const *)first, **b = *(char **const *)second;
    int order = compare_names(*a, *b);

    return order != 0 ? order : (a > b) - (a < b);
}

/* putenv() would search the whole list for each of thousands. A name without a value is unset. */
static int drop_overridden(char **variables, size_t count)
{
    AUTO_FREE char ***places = calloc(count, sizeof(*places));
    size_t kept = 0;

    if (!places)
        return -1;
    for (size_t i = 0; i < count; i++)
        places[i] = &variables[i];
    qsort(places, count, sizeof(*places), compare_places);
    for (size_t first = 0, i = 1; i < count; i++) {
        if (compare_names(*places[first], *places[i]) != 0) {
            first = i;
            continue;
        }
        *places[first] = *places[i];
        *places[i] = NULL;
    }
    for (size_t i = 0; i < count; i++) {
        if (variables[i] && strchr(variables[i], '='))
            variables[kept++] = variables[i];
    }
    variables[kept] = NULL;
    return 0;
}

int environment_make(struct environment *environment, const struct frame *request, const char *home,
                     bool has_terminal)
{
    size_t capacity = DEFAULTS_MAX + 1, count = 0;
    char *home_variable;

    *environment = (struct environment){.host_name = "HOSTNAME="};
    gethostname(strchr(environment->host_name, '\0'), HOST_NAME_MAX + 1);
    for (const char *value = NULL; (value = frame_next(request, "env", value));)
        capacity++;
    char **variables = environment->variables = calloc(capacity, sizeof(*variables));
    if (!variables || asprintf(&home_variable, "HOME=%s", home) < 0)
        return -1;

    variables[count++] = (char *)"PATH=" DEFAULT_PATH;
    variables[count++] = environment->home = home_variable;
    variables[count++] = environment->host_name;
    if (has_terminal)
        variables[count++] = (char *)"TERM=xterm";
    for (size_t i = 0; trust_variable(i); i++)
        variables[count++] = (char *)trust_variable(i);
    for (const char *value = NULL; (value = frame_next(request, "env", value));)
        variables[count++] = (char *)value;
    return drop_overridden(variables, count);
}

void environment_free(struct environment *environment)
{
    free(environment->variables);
    free(environment->home);
}
