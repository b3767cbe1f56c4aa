/* Which image of an archive is taken, and what is no archive or a damaged one. */
#include "tests/unit/image/fixtures.h"

#include "host/image/tool/cpu.h"

#define MISSING_DIGEST "\"digest\": \"sha256:" SIXTEEN SIXTEEN SIXTEEN SIXTEEN "\""
#define SIXTEEN        "0123456789abcdef"

/* An image in the layout "in" that holds one file. Returns its descriptor, with `members`. */
static const char *image_of(const char *file, const char *members)
{
    return with_members(write_oci_image("in", &(struct sample_image){{MEMBERS({file, ""})}}),
                        members);
}

static const char *platform(const char *architecture, const char *variant)
{
    return text_of("\"platform\": {\"architecture\": \"%s\", \"variant\": \"%s\"}", architecture,
                   variant);
}

static void write_nested_index(const char *descriptors)
{
    write_oci_index("in", write_oci_blob("in", text_of("{\"manifests\": [%s]}", descriptors), ""));
}

START_TEST(the_image_for_this_host_is_chosen)
{
    write_oci("in", &(struct sample_image){{MEMBERS({"foreign", ""})}, .architecture = "s390x"});
    assert_contains(fail_with_1("image resolve in"), "it is for linux/s390x, and this host needs");

    write_nested_index(text_of("%s, %s", image_of("foreign", platform("s390x", "")),
                               image_of("native", "\"size\": 1")));
    ck_assert_str_eq(imported_names("in"), "native");
}

START_TEST(platforms_that_an_archive_only_names_are_passed_over)
{
    const char *absent = text_of("{" MISSING_DIGEST ", %s}", platform(cpu_architecture, ""));

    write_nested_index(absent);
    assert_contains(fail_with_1("image resolve in"), "it lacks blobs/sha256/0123");
    write_nested_index(text_of("%s, {" MISSING_DIGEST ", %s}, %s", absent, platform("s390x", ""),
                               image_of("held", platform(cpu_architecture, ""))));
    ck_assert_str_eq(imported_names("in"), "held");

    /* Docker's own manifest may be empty, or name the platform of the machine that saved it. */
    succeed("echo null >in/manifest.json");
    ck_assert_str_eq(imported_names("in"), "held");
    write_docker("in", &(struct sample_image){{MEMBERS({"foreign", ""})}, .architecture = "s390x"});
    ck_assert_str_eq(imported_names("in"), "held");
}

START_TEST(the_best_variant_that_the_cpu_runs_is_chosen)
{
    const char *descriptors = image_of("v99", platform(cpu_architecture, "v99"));

    write_nested_index(descriptors);
    assert_contains(fail_with_1("image resolve in"), "v99, and this host's CPU runs no more than");
    for (const char *const *variant = cpu_variants; *variant; variant++)
        descriptors = text_of("%s, %s", descriptors,
                              image_of(*variant, platform(cpu_architecture, *variant)));
    if (_i == 0)
        write_nested_index(descriptors);
    else
        write_oci_index("in", descriptors);
    ck_assert_str_eq(imported_names("in"), cpu_variants[cpu_variant_count() - 1]);

    if (strcmp(cpu_architecture, "amd64") != 0)
        return;
    /* The C library's loader knows the levels too, and can be told to overlook a feature. */
    ck_assert_str_eq(succeed("ld.so --help | sed -n 's/^ *x86-64-\\(v.\\) (supported.*/\\1/p' | "
                             "head -n 1"),
                     cpu_variants[cpu_variant_count() - 1]);
    const char *cached = succeed("sleep 0.05; image resolve --path in");
    setenv("GLIBC_TUNABLES", "glibc.cpu.hwcaps=-AVX2", true);
    ck_assert_str_eq(imported_names("in"), "v2");
    setenv("GLIBC_TUNABLES", "glibc.cpu.hwcaps=-SSE4_2", true);
    ck_assert_str_eq(imported_names("in"), "v1");
    ck_assert_str_ne(succeed("image resolve --path in"), cached);
}

static const char *named(const char *key, const char *name)
{
    return text_of("\"annotations\": {\"%s\": \"%s\"}", key, name);
}

#define REFERENCE "org.opencontainers.image.ref.name"

START_TEST(a_tag_chooses_among_several_images)
{
    write_oci_index("in", text_of("%s, %s, %s, %s", image_of("untagged", "\"size\": 1"),
                                  image_of("tagged", named(REFERENCE, "v2")),
                                  image_of("team", named(REFERENCE, "host:5000/team/app")),
                                  image_of("hub", named("io.containerd.image.name",
                                                        "docker.io/library/app:latest"))));

    assert_contains(fail_with_1("image resolve in"), "several images");
    assert_contains(fail_with_1("image resolve --tag v3 in"), "no image tagged v3");
    assert_contains(fail_with_1("image resolve --tag pp in"), "no image tagged pp");
    ck_assert_str_eq(imported_names("--tag v2 in"), "tagged");
    ck_assert_str_eq(imported_names("--tag app in"), "hub");
    ck_assert_str_eq(imported_names("--tag team/app:latest in"), "team");
}

static const char *const spellings[] = {"app",
                                        "app:latest",
                                        "library/app",
                                        "docker.io/app:latest",
                                        "docker.io/library/app:latest",
                                        "index.docker.io/library/app"};

START_TEST(every_spelling_of_a_tag_names_the_same_image)
{
    write_docker("in", &(struct sample_image){{MEMBERS({"file", ""})}});
    succeed("sed -i 's|host/team/app:1|%s|' in/manifest.json", spellings[_i]);

    for (size_t i = 0; i < ARRAY_SIZE(spellings); i++)
        succeed("image import --tag %s in out.img", spellings[i]);
    assert_contains(fail_with_1("image resolve --tag app:1 in"), "no image tagged app:1");
    assert_contains(fail_with_1("image resolve --tag quay.io/app in"), "no image tagged");
}

static const struct {
    const char *damage;
    const char *reason;
} damages[] = {
    {"truncate -s 40 manifest.json", "manifest.json: it is cut short or damaged"},
    {"truncate -s 40 manifest.json; mv ?*[0-9a-f].json config", "manifest.json: it is cut short"},
    {"truncate -s 0 manifest.json", "manifest.json: the JSON is empty"},
    {"truncate -s 40 manifest.json; mkdir .d; mv * .d; mv .d folder", "manifest.json: it is cut"},
    {"rm manifest.json", "but no manifest"},
    {"echo [] >manifest.json", "but no manifest"},
    {"echo '{\"schemaVersion\": 1, \"fsLayers\": []}' >manifest.json", "--format v2s2"},
    {"id=$(printf %064d 1); rm *.json; mv 0 $id; echo '{\"parent\": \"'$id'\"}' >$id/json; "
     "echo '{\"a\": {\"b\": \"'$id'\"}}' >repositories",
     "form a loop"},
};

START_TEST(a_damaged_archive_is_not_taken_for_a_root)
{
    write_docker("in", &(struct sample_image){{MEMBERS({"file", ""})}});
    succeed("cd in; %s; tar -cf ../in.tar *", damages[_i].damage);
    assert_contains(fail_with_1("image resolve in.tar"), damages[_i].reason);
}

START_TEST(a_root_may_have_a_manifest_of_its_own)
{
    write_tar("in.tar", MEMBERS({"manifest.json", "{\"name\": \"site\"}"}, {"index.json", "[]"}));
    ck_assert_str_eq(imported_names("in.tar"), "index.json manifest.json");
    write_tar("in.tar", MEMBERS({"manifest.json", "no JSON"}, {"bin"}));
    ck_assert_str_eq(imported_names("in.tar"), "bin manifest.json");
    write_tar("in.tar", MEMBERS({"app/manifest.json", "no JSON"}));
    ck_assert_str_eq(imported_names("in.tar"), "app app/manifest.json");
}

#define COMMIT(tar) "image commit kept <" tar " 4<out.img"

START_TEST(what_a_guest_sends_is_only_ever_a_plain_root)
{
    write_oci("in", &(struct sample_image){{MEMBERS({"file", ""})}, "{\"Cmd\": [\"inner\"]}"});
    write_tar("base.tar", MEMBERS({"base", ""}));
    imported_names("base.tar");
    succeed("tar -cf root.tar -C in .; " COMMIT("root.tar"));
    assert_contains(succeed("image resolve kept"), "\"cmd\": []");
    assert_contains(succeed("unsquashfs -ls $(image resolve --path kept)"), "/oci-layout");

    assert_contains(fail_with_1("gzip -k root.tar; " COMMIT("root.tar.gz")), "no tar stream");
    assert_contains(fail_with_1(COMMIT("out.img")), "no tar stream");
    assert_contains(fail_with_1("head -c 512 root.tar >cut.tar; " COMMIT("cut.tar")), "cut short");
    succeed("truncate -s 200G in/huge; tar --sparse -cf sparse.tar -C in .");
    assert_contains(fail_with_1(COMMIT("sparse.tar")), "a sparse file");
    ck_assert_str_eq(succeed("ls state/.images/named/images | wc -l"), "1");
}

void add_archive_tests(TCase *tests)
{
    tcase_add_test(tests, the_image_for_this_host_is_chosen);
    tcase_add_test(tests, platforms_that_an_archive_only_names_are_passed_over);
    /* In an index below the top one, and in the top one. */
    tcase_add_loop_test(tests, the_best_variant_that_the_cpu_runs_is_chosen, 0, 2);
    tcase_add_test(tests, a_tag_chooses_among_several_images);
    tcase_add_loop_test(tests, every_spelling_of_a_tag_names_the_same_image, 0,
                        ARRAY_SIZE(spellings));
    tcase_add_loop_test(tests, a_damaged_archive_is_not_taken_for_a_root, 0, ARRAY_SIZE(damages));
    tcase_add_test(tests, a_root_may_have_a_manifest_of_its_own);
    tcase_add_test(tests, what_a_guest_sends_is_only_ever_a_plain_root);
}
