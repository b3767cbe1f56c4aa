/* OCI layouts and `docker save` archives: layers, whiteouts, digests and settings. */
#include "tests/unit/image/fixtures.h"

#include "host/image/image.h"

static const struct sample_image application = {
    .layers = {MEMBERS({"etc/kept", "1"}, {"etc/gone", "1"}, {"etc/changed", "1"}),
               MEMBERS({"etc/.wh.gone", ""}, {"etc/changed", "2"})},
    .settings = "{\"Env\": [\"A=b c\", \"E=\"], \"User\": \"app:7\", \"WorkingDir\": \"/srv\", "
                "\"Entrypoint\": [\"sh\", \"-c\", \"\"], \"Cmd\": null}",
};

#define TO_SKOPEO_DIR                                                                              \
    "cd layout; mv blobs/*/* .; manifest=$(grep -o '[0-9a-f]\\{64\\}' index.json); "               \
    "sed 's/^{/{\"schemaVersion\": 2, /' $manifest >manifest.json; "                               \
    "rm -r blobs index.json oci-layout $manifest; cd ..; "
/* The top layer's ID sorts first, so that only its parent can give the order. */
#define TO_LEGACY                                                                                  \
    "cd layout; rm manifest.json; base=$(printf %064d 2) top=$(printf %064d 1); "                  \
    "mv 0 $base; mv 1 $top; echo {} >$base/json; "                                                 \
    "sed 's/^{/{\"parent\": \"'$base'\", /' *.json >$top/json; rm *.json; "

static const struct {
    void (*write)(const char *directory, const struct sample_image *image);
    const char *pack;
} forms[] = {
    {write_oci, "mv layout in"},
    {write_oci, "tar -cf in -C layout ."},
    {write_oci, "touch ._layout; tar -cf in ._layout layout"},
    {write_oci, "mkdir -p a/b; mv layout a/b; tar -czf in a"},
    {write_oci, TO_SKOPEO_DIR "mv layout in"},
    {write_oci, TO_SKOPEO_DIR "tar -cf in layout"},
    {write_docker,
     TO_LEGACY "echo '{\"app\": {\"1\": \"'$top'\"}}' >repositories; tar -cf ../in *"},
    {write_docker, TO_LEGACY "tar -cf ../in *"},
    {write_docker, "tar -cf in layout"},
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
    struct sample_image image;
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
    /* As umoci writes a directory that has become something else, or has gone. */
    {{{BASE, MEMBERS({"d", "a file now"}, {"d/.wh.old", ""}, {"d/sub/.wh.old", ""})}}, "d f"},
    {{{BASE, MEMBERS({"f", .symlink = "d"}, {"f/.wh.old", ""})}}, "d d/old d/sub d/sub/old f -> d"},
    {{{BASE, MEMBERS({".wh.d", ""}, {"d/sub/.wh.old", ""})}}, "f"},
    {{{BASE, MEMBERS({"d/sub/.wh.old", ""}, {".wh.d", ""})}}, "f"},
    {{{BASE, MEMBERS({"f", .symlink = "d"}), MEMBERS({"f/.wh.sub", ""})}}, "d d/old f -> d"},
};

START_TEST(layers_merge)
{
    write_oci("in", &merges[_i].image);
    ck_assert_str_eq(imported_names("in"), merges[_i].names);
}

START_TEST(a_directory_that_a_layer_only_implies_keeps_its_mode)
{
    write_oci("in", &(struct sample_image){{BASE, MEMBERS({"d/new", ""})}});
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

static const struct {
    const char *settings;
    const char *description;
} settings[] = {
    {"{\"Entrypoint\": [\"\"], \"Cmd\": [\"\"]}", "\"entrypoint\": [], \"cmd\": [\"\"]}"},
    {"{\"Entrypoint\": \"\"}", "\"entrypoint\": [], "},
    {"{\"StopSignal\": \"SIGQUIT\"}", "\"stop_signal\": 3}"},
    {"{\"StopSignal\": \"winch\"}", "\"stop_signal\": 28}"},
    {"{\"StopSignal\": \"9\"}", "\"stop_signal\": 9}"},
    {"{\"StopSignal\": \"SIGRTMIN+3\"}", "\"stop_signal\": 37}"},
    {"{\"StopSignal\": \"RTMAX-1\"}", "\"stop_signal\": 63}"},
    {"{\"StopSignal\": \"\"}", "\"cmd\": []}"},
    {"{\"StopSignal\": \"65\"}", "StopSignal \"65\" is no signal"},
    {"{\"StopSignal\": \"SIGSOON\"}", "StopSignal \"SIGSOON\" is no signal"},
};

START_TEST(settings_mean_what_they_do_to_docker)
{
    write_oci("in", &(struct sample_image){{BASE}, settings[_i].settings});
    assert_contains(succeed("image resolve in || true"), settings[_i].description);
}

START_TEST(volumes_exist)
{
    write_oci("in", &(struct sample_image){
                        {MEMBERS({"data", .mode = 0700, .uid = 7}, {"run", .symlink = "/var/run"})},
                        "{\"Volumes\": {\"/data\": {}, \"/run/db/\": {}, \"/../up\": {}}}"});

    ck_assert_str_eq(imported_names("in"), "data run -> /var/run up var var/run var/run/db");
    ck_assert_str_eq(imported_attributes("data"), "drwx------ 7/7");
    ck_assert_str_eq(imported_attributes("var/run/db"), "drwxr-xr-x 0/0");
}

START_TEST(a_layer_may_stop_after_its_last_byte_as_umocis_do)
{
    const char *store = "hash=$(sha256sum <layer | cut -c1-64); mv layer in/0/layer.tar; "
                        "echo '{\"rootfs\": {\"diff_ids\": [\"sha256:'$hash'\"]}}' >in/config";

    succeed("mkdir -p in/0; echo hello >f; tar -c f | head -c 518 >layer; %s; "
            "echo '[{\"Config\": \"config\", \"Layers\": [\"0/layer.tar\"]}]' >in/manifest.json",
            store);
    ck_assert_str_eq(imported_names("in"), "f");
    ck_assert_str_eq(imported_text("f"), "hello");
    succeed("tar -c f | head -c 517 >layer; %s", store);
    assert_contains(fail_with_1("image resolve in"), "it ends within a file");
}

void add_container_tests(TCase *tests)
{
    tcase_add_loop_test(tests, every_form_gives_the_files_and_the_settings, 0, ARRAY_SIZE(forms));
    tcase_add_loop_test(tests, layers_merge, 0, ARRAY_SIZE(merges));
    tcase_add_test(tests, a_directory_that_a_layer_only_implies_keeps_its_mode);
    tcase_add_test(tests, any_changed_blob_is_refused);
    tcase_add_test(tests, a_manifest_cannot_name_the_hosts_files);
    tcase_add_loop_test(tests, settings_mean_what_they_do_to_docker, 0, ARRAY_SIZE(settings));
    tcase_add_test(tests, volumes_exist);
    tcase_add_test(tests, a_layer_may_stop_after_its_last_byte_as_umocis_do);
}
