/* OCI layouts and `docker save` archives: layers, whiteouts, digests and settings. */
#include "tests/unit/image/fixtures.h"

#include "client/image/image.h"

#include <stdio.h>

#define JSON_BYTES 1024

static const struct container application = {
    .layers = {MEMBERS({"etc/kept", "1"}, {"etc/gone", "1"}, {"etc/changed", "1"}),
               MEMBERS({"etc/.wh.gone", ""}, {"etc/changed", "2"})},
    .settings = "{\"Env\": [\"A=b c\", \"E=\"], \"User\": \"app:7\", \"WorkingDir\": \"/srv\", "
                "\"Entrypoint\": [\"sh\", \"-c\", \"\"], \"Cmd\": null}",
};

static const struct {
    void (*write)(const char *directory, const struct container *image);
    const char *pack;
} forms[] = {
    {write_oci, "mv layout in"},
    {write_oci, "tar -cf in -C layout ."},
    {write_docker, "tar -cf in -C layout ."},
    {write_docker,
     "cd layout; mv 1/layer.tar shared; ln -s ../shared 1/layer.tar; tar -czf ../in *"},
};

START_TEST(every_form_gives_the_files_and_the_settings)
{
    struct image image;
    struct error err;

    forms[_i].write("layout", &application);
    succeed("%s", forms[_i].pack);

    ck_assert_str_eq(imported_names("in"), "etc etc/changed etc/kept");
    ck_assert_str_eq(imported_text("etc/changed"), "2");
    assert_contains(succeed("image resolve in"),
                    "\"env\": [\"A=b c\", \"E=\"], \"user\": \"app:7\", \"workdir\": \"/srv\", "
                    "\"entrypoint\": [\"sh\", \"-c\", \"\"], \"cmd\": []}");
    succeed("cp out.img moved");
    ck_assert_int_eq(image_read("moved", &image, &err), 1);
    ck_assert_str_eq(image.user, "app:7");
    ck_assert_str_eq(image.env[1], "E=");
    ck_assert_ptr_null(image.env[2]);
    ck_assert_ptr_null(image.cmd[0]);
    image_free(&image);
}

#define BASE MEMBERS({"d", .mode = 0700}, {"d/old", "1"}, {"d/sub/old", "1"}, {"f", "1"})

static const struct {
    struct container image;
    const char *names;
} merges[] = {
    {{{BASE, MEMBERS({".wh.d", ""}, {".wh.missing", ""})}}, "f"},
    {{{BASE, MEMBERS({"d/.wh..wh..opq", ""}, {"d/new", ""})}}, "d d/new f"},
    {{{BASE, MEMBERS({"d/sub/new", ""}, {"d/.wh..wh..opq", ""})}}, "d d/sub d/sub/new f"},
    {{{BASE, MEMBERS({"new", ""}, {".wh..wh..opq", ""})}}, "new"},
    {{{BASE, MEMBERS({"f", "2"}, {".wh.f", ""}, {".wh.d", ""})}}, "f"},
    {{{BASE, MEMBERS({".wh.d", ""}), MEMBERS({"d/new", ""})}}, "d d/new f"},
    {{{BASE, MEMBERS({"d", "a file now"}, {"f"}, {"f/new", ""})}}, "d f f/new"},
    {{{BASE, MEMBERS({"d", .symlink = "f"}), MEMBERS({"d"})}}, "d f"},
    {{{BASE, MEMBERS({"g", .hardlink = "f"}), MEMBERS({".wh.f", ""}, {".wh.d", ""})}}, "g"},
    {{{BASE, MEMBERS({"d/.wh..", ""}, {"d/.wh...", ""}, {".wh.f", ""})}},
     "d d/old d/sub d/sub/old"},
    {{{BASE, (const struct member[]){{0}}, MEMBERS({".wh.d", ""})}}, "f"},
};

START_TEST(layers_merge)
{
    write_oci("in", &merges[_i].image);
    ck_assert_str_eq(imported_names("in"), merges[_i].names);
}

START_TEST(a_directory_that_a_layer_only_implies_keeps_its_mode)
{
    write_oci("in", &(struct container){{BASE, MEMBERS({"d/new", ""})}});
    imported_names("in");
    ck_assert_str_eq(imported_attributes("d"), "drwx------ 0/0");
}

START_TEST(any_changed_blob_is_refused)
{
    write_oci("oci", &application);
    write_docker("docker", &application);

    ck_assert_str_eq(
        succeed("for file in oci/blobs/*/* docker/*/layer.tar docker/*[0-9a-f].json; do "
                "cp $file saved; printf ' ' >>$file; "
                "image import ${file%%%%/*} out.img || true; mv saved $file; "
                "done 2>&1 | grep -c 'does not match its digest'"),
        "7");
    succeed("test ! -e out.img");
}

START_TEST(a_manifest_cannot_name_the_hosts_files)
{
    write_docker("docker", &application);
    succeed("mv docker/1/layer.tar outside; ln -s $PWD/outside docker/1/layer.tar");
    assert_contains(fail_with_1("image resolve docker"), "it lacks 1/layer.tar");
    succeed("sed -i 's|1/layer.tar|../outside|' docker/manifest.json");
    assert_contains(fail_with_1("image resolve docker"), "it lacks ../outside");

    write_oci("oci", &application);
    write_oci_index("oci", "{\"digest\": \"sha256:../../../outside\"}");
    assert_contains(fail_with_1("image resolve oci"), "is no SHA-256 or SHA-512 digest");
}

/* `descriptor` with more members. */
static const char *extend(char buffer[JSON_BYTES], const char *descriptor, const char *members)
{
    snprintf(buffer, JSON_BYTES, "{%s, %s", members, descriptor + 1);
    return buffer;
}

START_TEST(the_image_for_this_host_is_chosen)
{
    struct container foreign = {{MEMBERS({"foreign", ""})}, .architecture = "s390x"};
    char first[JSON_BYTES];
    char index[2 * JSON_BYTES];

    write_oci("in", &foreign);
    assert_contains(fail_with_1("image resolve in"), "it is for linux/s390x, and this host needs");

    extend(first, write_oci_image("in", &foreign), "\"platform\": {\"architecture\": \"s390x\"}");
    snprintf(index, sizeof(index), "{\"manifests\": [%s, %s]}", first,
             write_oci_image("in", &application));
    write_oci_index("in", write_oci_blob("in", index, ""));
    ck_assert_str_eq(imported_names("in"), "etc etc/changed etc/kept");
}

START_TEST(a_tag_chooses_among_several_images)
{
    char first[JSON_BYTES];
    char both[2 * JSON_BYTES];

    extend(first, write_oci_image("in", &(struct container){{MEMBERS({"tagged", ""})}}),
           "\"annotations\": {\"org.opencontainers.image.ref.name\": \"v2\"}");
    snprintf(both, sizeof(both), "%s, %s", write_oci_image("in", &application), first);
    write_oci_index("in", both);

    assert_contains(fail_with_1("image resolve in"), "several images");
    assert_contains(fail_with_1("image resolve --tag v3 in"), "no image tagged v3");
    ck_assert_str_eq(imported_names("--tag v2 in"), "tagged");
    write_docker("docker", &application);
    assert_contains(fail_with_1("image resolve --tag pp:1 docker"), "no image tagged pp:1");
    ck_assert_str_eq(imported_names("--tag app:1 docker"), "etc etc/changed etc/kept");
}

START_TEST(a_root_may_have_a_manifest_of_its_own)
{
    write_tar("in.tar", MEMBERS({"manifest.json", "{\"name\": \"site\"}"}, {"index.json", "[]"}));
    ck_assert_str_eq(imported_names("in.tar"), "index.json manifest.json");
}

void add_container_tests(TCase *tests)
{
    tcase_add_loop_test(tests, every_form_gives_the_files_and_the_settings, 0, ARRAY_SIZE(forms));
    tcase_add_loop_test(tests, layers_merge, 0, ARRAY_SIZE(merges));
    tcase_add_test(tests, a_directory_that_a_layer_only_implies_keeps_its_mode);
    tcase_add_test(tests, any_changed_blob_is_refused);
    tcase_add_test(tests, a_manifest_cannot_name_the_hosts_files);
    tcase_add_test(tests, the_image_for_this_host_is_chosen);
    tcase_add_test(tests, a_tag_chooses_among_several_images);
    tcase_add_test(tests, a_root_may_have_a_manifest_of_its_own);
}
