/* Which filter allows which system call, with which fixed arguments, and why. */
#include "tools/surface/html.h"

/* A column for more threads than this is named after the first. */
#define NAMED_THREADS_MAX 2

/* The member at `key`, which is made from `empty` if it is missing. Takes over `empty`. */
static json_t *ensure(json_t *object, const char *key, json_t *empty)
{
    if (!json_object_get(object, key))
        json_object_set(object, key, empty);
    json_decref(empty);
    return json_object_get(object, key);
}

/* Returns [{"names", "calls", "io_uring"}...]. Equal filters may share a column. */
static json_t *list_columns(json_t *owners, bool merges)
{
    json_t *columns = json_array(), *owner;
    const char *name;

    json_object_foreach(owners, name, owner)
    {
        json_t *calls = json_object_get(owner, "calls"), *same = NULL;

        for_each_item (column, columns)
            same = merges && json_equal(json_object_get(column, "calls"), calls) ? column : same;
        if (same)
            json_array_append_new(json_object_get(same, "names"), json_string(name));
        else
            json_array_append_new(columns,
                                  json_pack("{s[s] sO* sO*}", "names", name, "calls", calls,
                                            "io_uring", json_object_get(owner, "io_uring")));
    }
    return columns;
}

/* `rows` maps a row's label to the rules that each column has for it. */
static void mark(json_t *rows, const char *label, size_t column, json_t *rule)
{
    json_t *cells = ensure(rows, label, json_array());

    while (json_array_size(cells) <= column)
        json_array_append_new(cells, json_array());
    json_array_append(json_array_get(cells, column), rule);
}

/* Returns the rows of each system call, by its name. */
static json_t *gather_calls(const json_t *columns)
{
    json_t *calls = json_object();

    for_each_item (column, columns) {
        for_each_item (rule, json_object_get(column, "calls")) {
            AUTO_JSON *bare = json_copy(rule);

            json_object_del(bare, "api_only");
            AUTO_FREE char *label = value_text(bare);
            mark(ensure(calls, text_at(rule, "name"), json_object()), label, column_index, rule);
        }
    }
    return calls;
}

static void draw_column_name(const json_t *column)
{
    const json_t *names = json_object_get(column, "names");

    html_value(json_array_get(names, 0));
    if (json_array_size(names) > NAMED_THREADS_MAX) {
        html(" and %zu more", json_array_size(names) - 1);
        return;
    }
    for (size_t i = 1; i < json_array_size(names); i++)
        html(", %s", json_string_value(json_array_get(names, i)));
}

/* Each reason once. If the columns' reasons differ, each says whose it is. */
static void draw_reasons(const json_t *columns, const json_t *cells)
{
    AUTO_JSON *reasons = json_object();
    const char *reason;
    json_t *owners;

    for_each_item (cell, cells)
        for_each_item (rule, cell)
            json_array_append(ensure(reasons, text_at(rule, "reason"), json_array()),
                              json_array_get(columns, cell_index));
    html("<td class=why>");
    json_object_foreach(reasons, reason, owners)
    {
        html("<p>%s", reason);
        if (json_object_size(reasons) > 1) {
            html(" <i>");
            for_each_item (owner, owners) {
                html("%s", owner_index ? ", " : "(");
                draw_column_name(owner);
            }
            html(")</i>");
        }
        html("</p>");
    }
    html("</td>");
}

static const char *sign_of(const json_t *cell)
{
    for_each_item (rule, cell)
        if (!json_is_true(json_object_get(rule, "api_only")))
            return "●";
    return json_array_size(cell) > 0 ? "○" : "";
}

/* With a `number`, there is a column for the union, in which the first row has that number. */
static void draw_rows(const json_t *columns, json_t *rows, size_t number)
{
    const char *label;
    json_t *cells;
    bool is_first = true;

    html("<tbody>\n");
    json_object_foreach(rows, label, cells)
    {
        html("<tr><th scope=row>%s</th>", label);
        if (number && is_first)
            html("<td class=union>%zu</td>", number);
        else if (number)
            html("<td class=union></td>");
        for (size_t i = 0; i < json_array_size(columns); i++)
            html("<td>%s</td>", sign_of(json_array_get(cells, i)));
        draw_reasons(columns, cells);
        html("</tr>\n");
        is_first = false;
    }
    html("</tbody>\n");
}

static void begin_table(const json_t *columns, bool has_union)
{
    html("<table class=matrix>\n<thead><tr><th class=call>System call</th>");
    if (has_union)
        html("<th class=union><span>the union</span></th>");
    for_each_item (column, columns) {
        html("<th><span>");
        draw_column_name(column);
        html("</span></th>");
    }
    html("<th class=why>Why</th></tr></thead>\n");
}

static void draw_matrix(json_t *owners, bool has_union)
{
    AUTO_JSON *columns = list_columns(owners, has_union);
    AUTO_JSON *calls = gather_calls(columns);
    AUTO_JSON *names = sorted_keys(calls);

    begin_table(columns, has_union);
    for_each_item (name, names)
        draw_rows(columns, json_object_get(calls, json_string_value(name)),
                  has_union ? name_index + 1 : 0);
    html("</table>\n");
    for_each_item (column, columns) {
        json_t *ring = json_object_get(column, "io_uring");

        if (!ring)
            continue;
        html("<div class=ring><h3>The io_uring of ");
        draw_column_name(column);
        html("</h3>\n<p>Seccomp does not see a ring's operations, so the ring has an allow-list "
             "of its own.</p>\n");
        html_field("Operations", json_object_get(ring, "operations"));
        html_field("Register operations", json_object_get(ring, "register"));
        html_field("Required flags", json_object_get(ring, "required_flags"));
        html_field("Optional flags", json_object_get(ring, "optional_flags"));
        html("</div>\n");
    }
}

void html_monitor_calls(const json_t *report)
{
    html("<section id=monitor-calls>\n<h2>What the monitor may call</h2>\n"
         "<p>Each thread has a seccomp filter of its own, but code that takes over one thread can "
         "take over the rest. <strong>So the union is the real boundary.</strong> Any other call "
         "ends the monitor.</p>\n<p class=key>● allowed%s. A named argument is fixed, and "
         "<code>_</code> is free.</p>\n",
         json_is_true(json_object_get(report, "api")) ? "; ○ allowed only with an API socket" : "");
    draw_matrix(json_object_get(report, "threads"), true);
    html("</section>\n");
}

void html_helper_calls(const json_t *report)
{
    json_t *helpers = json_object_get(report, "helpers");

    if (json_object_size(helpers) == 0)
        return;
    html("<section id=helper-calls>\n<h2>What the helpers may call</h2>\n"
         "<p>Each helper is a process of its own, so each column is a boundary by itself. "
         "An argument <code>without</code> some flags may have any others.</p>\n");
    draw_matrix(helpers, false);
    html("</section>\n");
}
