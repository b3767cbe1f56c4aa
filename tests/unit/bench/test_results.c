/* Saved results: loading, comparing, and text that stays text in tables and pictures. */
#include "tests/unit/unit.h"
#include "tools/bench/compare.h"
#include "tools/bench/result_table.h"
#include "tools/bench/timeline.h"

static struct error err;

static json_t *make_case(const char *label, int cpus, double time_ms)
{
    json_t *times = json_array();

    for (int i = -3; i <= 3; i++)
        json_array_append_new(times, json_real(time_ms + i));
    return json_pack("{ss s{ss} si so s{sf sf s[{ss sf}]} s[{ss sf}]}", "label", label, "monitor",
                     "name", "thimble", "cpus", cpus, "ready", result_series(times), "profile",
                     "total_ms", time_ms, "first_instruction_ms", time_ms, "phases", "name", label,
                     "ms", time_ms, "initcalls", "name", label, "ms", 1.0);
}

static json_t *make_result(const char *platform, const char *clock, json_t *first, json_t *second)
{
    return json_pack("{si ss s{ss ss} s[o o*]}", "format", RESULT_FORMAT, "benchmark", "boot",
                     "host", "platform", platform, "clock", clock, "cases", first, second);
}

static char *printed(void (*print)(FILE *, const json_t *), const json_t *result)
{
    char *text;
    size_t length;
    FILE *file = open_memstream(&text, &length);

    print(file, result);
    fclose(file);
    return text;
}

static json_t *load(const char *text)
{
    FILE *file = fopen("saved", "w");

    ck_assert_ptr_nonnull(file);
    fputs(text, file);
    fclose(file);
    return result_load("saved", &err);
}

START_TEST(a_result_is_saved_and_loaded)
{
    json_auto_t *result = make_result("hardware", "real", make_case("A", 1, 40.125), NULL);
    AUTO_FREE char *text = printed(result_print, result);
    json_auto_t *loaded = load(text);
    AUTO_FREE char *table = printed(table_print, loaded);

    ck_assert(json_equal(result, loaded));
    assert_contains(table, "7     37.12     40.12     43.12     43.12  37.12 to 43.12\n");
    ck_assert_ptr_null(strstr(table, "This host"));
}
END_TEST

START_TEST(what_is_no_result_is_refused)
{
    static const char *const refused[][2] = {
        {"", "saved: it is not JSON"},
        {"[]", "it is no result"},
        {"{\"format\":2}", "a newer Thimble"},
        {"{\"format\":1,\"cases\":[]}", "it is no result"},
        {"{\"format\":1,\"cases\":[7]}", "case 0 has no valid times"},
        {"{\"format\":1,\"cases\":[{\"ready\":{\"samples_ms\":[1,0]}}]}", "no valid times"},
        {"{\"format\":1,\"cases\":[{\"ready\":{\"samples_ms\":[1e300]}}]}", "no valid times"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(refused); i++) {
        ck_assert_ptr_null(load(refused[i][0]));
        assert_contains(err.message, refused[i][1]);
    }
}
END_TEST

START_TEST(odd_fields_spoil_nothing)
{
    json_auto_t *result = load(
        "{\"format\":1,\"notes\":[1],\"comparisons\":[{\"case\":-9},3],\"cases\":[{\"label\":5,"
        "\"ready\":{\"samples_ms\":[1],\"max_ms\":1e308},\"initcalls\":[{\"ms\":-1}],"
        "\"profile\":{\"jail\":{\"missing\":{\"a\":1}},\"kvm_exits\":[],"
        "\"first_instruction_ms\":0,\"phases\":[{\"ms\":1e308},{\"ms\":1e308},null]}}]}");
    AUTO_FREE char *table = printed(table_print, result);
    AUTO_FREE char *picture = printed(timeline_print, result);

    assert_contains(table, "a benchmark that this Thimble does not know");
    assert_contains(picture, "</svg>");
    ck_assert(!strstr(picture, "nan") && !strstr(picture, "inf") && !strstr(picture, "=\"-"));
}
END_TEST

START_TEST(text_stays_text)
{
    const char *label = "<script>&\"\033[2J\n%s\xef\xbf\xbf";
    json_auto_t *result = make_result("hardware", "real", make_case(label, 1, 40), NULL);
    AUTO_FREE char *table = printed(table_print, result);
    AUTO_FREE char *picture = printed(timeline_print, result);
    json_auto_t *string = result_string("a\xff\n");

    assert_contains(table, "<script>&\"?[2J %s");
    assert_contains(picture, ">&#60;script&#62;&#38;&#34;?[2J %s?<");
    ck_assert(!strchr(table, '\033') && !strchr(picture, '\033') && !strstr(picture, "<script"));
    ck_assert_str_eq(json_string_value(string), "a? ");
}
END_TEST

START_TEST(times_from_no_hardware_say_so)
{
    static const char *const hosts[][3] = {
        {"emulator", "virtual", "in virtual ms"},
        {"emulator", "real", "This host is an emulator"},
        {"virtual machine", "real", "This host is itself a virtual machine"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(hosts); i++) {
        json_auto_t *result = make_result(hosts[i][0], hosts[i][1], make_case("A", 1, 40), NULL);
        AUTO_FREE char *table = printed(table_print, result);
        AUTO_FREE char *picture = printed(timeline_print, result);

        assert_contains(table, hosts[i][2]);
        assert_contains(picture, hosts[i][2]);
    }
}
END_TEST

START_TEST(two_results_are_compared_machine_by_machine)
{
    json_auto_t *old = make_result("hardware", "real", make_case("A", 1, 9), make_case("B", 2, 80));
    json_auto_t *new = make_result("emulator", "real", make_case("C", 2, 20), make_case("D", 4, 9));
    json_auto_t *both = compare_results(old, new, &err);
    AUTO_FREE char *table = printed(table_print, both);

    ck_assert_uint_eq(json_array_size(result_at(both, "cases")), 2);
    assert_contains(table, "new: C  / old: B    0.250     -60.00  0.2");
    assert_contains(table, "from another host");
}
END_TEST

START_TEST(unlike_results_are_not_compared)
{
    json_auto_t *one = make_result("hardware", "real", make_case("A", 1, 40), NULL);
    json_auto_t *two = make_result("hardware", "real", make_case("A", 2, 40), NULL);
    json_auto_t *counted = make_result("emulator", "virtual", make_case("A", 1, 40), NULL);

    ck_assert_ptr_null(compare_results(one, two, &err));
    assert_contains(err.message, "share no case");
    ck_assert_ptr_null(compare_results(one, counted, &err));
    assert_contains(err.message, "the other of boot in virtual ms");
}
END_TEST

static json_t *make_run(const char *first_start, const char *second_start)
{
    json_t *first = make_case(first_start, 1, 40), *second = make_case(second_start, 1, 10);
    json_t *result = make_result("hardware", "real", first, second);

    json_object_set_new(first, "start", json_string(first_start));
    json_object_set_new(second, "start", json_string(second_start));
    json_object_set_new(result, "benchmark", json_string("run"));
    return result;
}

START_TEST(a_start_is_compared_only_with_its_like)
{
    json_auto_t *old = make_run("cold", "clone");
    json_auto_t *new = make_run("template", "cold");
    json_auto_t *other = make_run("template", "fork");
    json_auto_t *boot = make_result("hardware", "real", make_case("A", 1, 40), NULL);
    json_auto_t *both = compare_results(old, new, &err);
    AUTO_FREE char *table = printed(table_print, both);

    ck_assert_uint_eq(json_array_size(result_at(both, "cases")), 2);
    assert_contains(table, "new: cold / old: cold   0.250");
    ck_assert_ptr_null(compare_results(old, other, &err));
    assert_contains(err.message, "share no case");
    ck_assert_ptr_null(compare_results(boot, new, &err));
    assert_contains(err.message, "the other of run");
}
END_TEST

START_TEST(other_work_in_the_guest_is_named_or_refused)
{
    json_auto_t *old = make_run("cold", "clone");
    json_auto_t *new = make_run("cold", "clone");

    json_object_set_new(old, "file_system", json_string("tmpfs"));
    json_object_set_new(new, "file_system", json_string("ext4"));
    json_object_set_new(new, "setup", json_string("make"));
    json_object_set_new(json_array_get(result_at(new, "cases"), 1), "reseeds", json_false());
    json_auto_t *both = compare_results(old, new, &err);
    AUTO_FREE char *table = printed(table_print, both);

    assert_contains(table, "on another file system");
    assert_contains(table, "another --rootfs, --scratch or --setup");
    assert_contains(table, "Reseeding was off in only one");
    json_object_set_new(new, "workload", json_string("make"));
    ck_assert_ptr_null(compare_results(old, new, &err));
    assert_contains(err.message, "different workloads");
}
END_TEST

START_TEST(a_median_is_rounded_as_it_would_be_in_a_file)
{
    json_auto_t *exact = result_series(json_pack("[ff]", 0.1, 0.2));
    json_auto_t *saved = result_as_saved(exact);

    ck_assert(result_number(exact, "median_ms") != 0.15);
    ck_assert(result_number(saved, "median_ms") == 0.15);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, a_result_is_saved_and_loaded);
    tcase_add_test(tests, a_median_is_rounded_as_it_would_be_in_a_file);
    tcase_add_test(tests, what_is_no_result_is_refused);
    tcase_add_test(tests, odd_fields_spoil_nothing);
    tcase_add_test(tests, text_stays_text);
    tcase_add_test(tests, times_from_no_hardware_say_so);
    tcase_add_test(tests, two_results_are_compared_machine_by_machine);
    tcase_add_test(tests, unlike_results_are_not_compared);
    tcase_add_test(tests, a_start_is_compared_only_with_its_like);
    tcase_add_test(tests, other_work_in_the_guest_is_named_or_refused);
}
