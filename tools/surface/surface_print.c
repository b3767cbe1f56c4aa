/* A report for a person, and as JSON. */
#include "host/common/public_error.h"
#include "tools/surface/surface_report.h"

#include <stdio.h>
#include <string.h>

#define COLUMNS_MAX 5
#define LINE_WIDTH  100
#define LABEL_WIDTH 16

static void write_value(FILE *out, const json_t *value);

/* As C would have it: socket(AF_UNIX, SOCK_STREAM), ioctl(_, KVM_RUN). */
static void write_call(FILE *out, const json_t *call)
{
    json_int_t written = 0;

    fputs(text_at(call, "name"), out);
    for_each_item (pin, json_object_get(call, "arguments")) {
        for (; written < number_at(pin, "index") && written < 6; written++)
            fputs(written ? ", _" : "(_", out);
        fprintf(out, "%s%s", written++ ? ", " : "(", text_at(pin, "name"));
    }
    fputs(written ? ")" : "", out);
}

static void write_record(FILE *out, const json_t *record)
{
    const char *key, *separator = "";
    json_t *member;

    json_object_foreach((json_t *)record, key, member)
    {
        fputs(separator, out);
        if (strcmp(key, "name") != 0)
            fprintf(out, "%s=", key);
        write_value(out, member);
        separator = " ";
    }
}

static void write_value(FILE *out, const json_t *value)
{
    if (json_is_string(value)) {
        fputs(json_string_value(value), out);
    } else if (json_object_get(value, "arguments")) {
        write_call(out, value);
        fputs(json_is_true(json_object_get(value, "api_only")) ? " [API]" : "", out);
    } else if (json_is_object(value)) {
        write_record(out, value);
    } else if (value) {
        json_dumpf(value, out, JSON_ENCODE_ANY);
    }
}

char *value_text(const json_t *value)
{
    AUTO_FREE char *text = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&text, &length);

    if (!out)
        abort();
    write_value(out, value);
    fclose(out);

    char *line = malloc(length + 1);
    if (!line)
        abort();
    text_sanitize(line, length + 1, text, length);
    return line;
}

/* "" stands for the record as a whole. */
static char *cell(const json_t *record, const char *key)
{
    return value_text(key[0] ? json_object_get(record, key) : record);
}

void print_rows(const json_t *records, const char *indent, const char *const *keys)
{
    size_t widths[COLUMNS_MAX] = {0};

    for_each_item (record, records) {
        for (size_t i = 0; keys[i]; i++) {
            AUTO_FREE char *text = cell(record, keys[i]);

            widths[i] = max_u64(widths[i], min_u64(strlen(text), LINE_WIDTH / 2 - 10));
        }
    }
    for_each_item (record, records) {
        fputs(indent, stdout);
        for (size_t i = 0; keys[i]; i++) {
            AUTO_FREE char *text = cell(record, keys[i]);

            printf("%-*s%s", keys[i + 1] ? (int)widths[i] : 0, text, keys[i + 1] ? "  " : "\n");
        }
    }
}

/* A plain value, or a list, which is wrapped. An empty list is left out. */
static void print_field(const char *label, const json_t *value)
{
    AUTO_JSON *list = json_is_array(value) ? json_incref((json_t *)value) : json_pack("[O]", value);
    int column = 0;

    for_each_item (item, list) {
        AUTO_FREE char *text = value_text(item);

        if (column == 0)
            column = printf("  %-*s", LABEL_WIDTH, label);
        else if (column + strlen(text) + strlen(", ,") > LINE_WIDTH)
            column = printf(",\n  %-*s", LABEL_WIDTH, "") - 2;
        else
            column += printf(", ");
        column += printf("%s", text);
    }
    if (column > 0)
        putchar('\n');
}

static void print_fields(const json_t *object)
{
    const char *key;
    json_t *member;

    json_object_foreach((json_t *)object, key, member) print_field(key, member);
}

static void print_descriptors(json_t *descriptors)
{
    AUTO_JSON *rows =
        json_pack("[{ss ss ss}]", "most", "AT MOST", "kind", "KIND", "name", "DESCRIPTOR");

    for_each_item (record, descriptors) {
        json_t *row = json_copy(record);

        if (json_object_get(record, "path"))
            json_object_set_new(
                row, "name",
                json_sprintf("%s %s%s", text_at(record, "name"), text_at(record, "path"),
                             json_is_true(json_object_get(record, "read_only")) ? ", read-only"
                                                                                : ""));
        json_array_append_new(rows, row);
    }
    print_rows(rows, "  ", (const char *[]){"most", "kind", "name", NULL});
}

static void print_calls(json_t *calls)
{
    AUTO_JSON *rows =
        json_pack("[{ss s[] ss}]", "name", "SYSTEM CALL", "arguments", "reason", "REASON");

    putchar('\n');
    json_array_extend(rows, calls);
    print_rows(rows, "  ", (const char *[]){"", "reason", NULL});
}

static void print_helper(const char *name, json_t *helper)
{
    AUTO_JSON *fields = json_copy(helper);

    printf("\nHelper %s\n", name);
    json_object_del(fields, "calls");
    print_fields(fields);
    print_calls(json_object_get(helper, "calls"));
}

static void print_thread(json_t *threads, const char *name, const json_t *thread)
{
    json_t *calls = json_object_get(thread, "calls"), *other = NULL;
    const char *first;

    printf("\nThread %s\n", name);
    print_descriptors(json_object_get(thread, "descriptors"));
    json_object_foreach(threads, first,
                        other) if (json_equal(json_object_get(other, "calls"), calls)) break;
    if (other != thread) {
        printf("\n  Its calls are those of %s.\n", first);
        return;
    }
    print_calls(calls);
    if (json_object_get(thread, "io_uring")) {
        puts("\n  IO_URING");
        print_fields(json_object_get(thread, "io_uring"));
    }
}

static void print_unjailed(const json_t *report)
{
    const char *name;
    json_t *process;

    json_object_foreach(json_object_get(report, "processes"), name, process)
    {
        if (!json_object_get(json_object_get(report, "helpers"), name)) {
            printf("\nNot jailed: %s\n", name);
            print_fields(process);
        }
    }
}

void print_table(const json_t *report)
{
    json_t *threads = json_object_get(report, "threads"), *member;
    const json_t *all = json_object_get(report, "union");
    AUTO_JSON *ranges = json_pack("[{ss ss ss ss ss}]", "space", "SPACE", "start", "START", "bytes",
                                  "BYTES", "served_by", "SERVED BY", "name", "NAME");
    const char *name;

    printf("What a guest can reach on %s, %s an API socket\n\nAddresses and ports\n",
           text_at(report, "architecture"),
           json_is_true(json_object_get(report, "api")) ? "with" : "without");
    json_array_extend(ranges, json_object_get(report, "ranges"));
    print_rows(ranges, "  ",
               (const char *[]){"space", "start", "bytes", "served_by", "name", NULL});
    json_object_foreach(json_object_get(report, "devices"), name, member)
    {
        printf("\nDevice %s\n", name);
        print_fields(member);
    }
    json_object_foreach(threads, name, member) print_thread(threads, name, member);
    printf("\nAll threads together: %zu system calls, %zu ioctls, %zu io_uring operations\n",
           json_array_size(json_object_get(all, "calls")),
           json_array_size(json_object_get(all, "ioctls")),
           json_array_size(json_object_get(all, "io_uring")));
    print_fields(all);
    puts("\nThe jail");
    print_fields(json_object_get(report, "jail"));
    json_object_foreach(json_object_get(report, "helpers"), name, member)
        print_helper(name, member);
    print_unjailed(report);
}

static void print_plain(const json_t *value)
{
    json_dumpf(value, stdout, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
}

static void print_indented(const json_t *value, int indent)
{
    const char *key, *separator = json_is_object(value) ? "{" : "[";
    json_t *member;

    if (json_object_size(value) + json_array_size(value) == 0) {
        print_plain(value);
        return;
    }
    for_each_item (item, value) {
        printf("%s\n%*s", separator, indent + 2, "");
        print_plain(item);
        separator = ",";
    }
    json_object_foreach((json_t *)value, key, member)
    {
        AUTO_JSON *quoted = json_string(key);

        printf("%s\n%*s", separator, indent + 2, "");
        print_plain(quoted);
        fputs(": ", stdout);
        print_indented(member, indent + 2);
        separator = ",";
    }
    printf("\n%*s%c", indent, "", json_is_object(value) ? '}' : ']');
}

void print_json(const json_t *value)
{
    print_indented(value, 0);
    putchar('\n');
}
