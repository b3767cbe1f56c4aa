/*
 * The jails of the programs beside the monitor that read a guest's or a stranger's bytes. Each
 * also has a row in process_report.c.
 */
#include "host/egress/egress_helper.h"
#include "host/image/tool/unpack_jail.h"
#include "host/relay/relay_jail.h"
#include "host/share/share_jail.h"
#include "tools/surface/surface_report.h"

static const struct {
    const char *name, *runs_for, *holds;
    const struct jail *jail;
} helpers[] = {
    {"relay", "forwarded connections", "both ends of each connection, and a socket to the keeper",
     &relay_jail},
    {"egress", "--allow with no --net",
     "the guest's connections to it, its own to servers, the guest's secrets, the host's "
     "certificates, and sockets to the keeper and the resolver",
     &egress_jail},
    {"share", "shared folders",
     "each shared folder or file, the guest's connections to them, and a socket to the keeper",
     &share_jail},
    {"pod_share", "thimble-runtime",
     "the roots and volumes of a pod, the guest's connection to them, and a socket to the keeper",
     &pod_share_jail},
    {"unpack_archive", "importing a file or a pipe",
     "the source, two nameless files, and a socket to the importer", &unpack_archive_jail},
    {"unpack_tree", "importing a directory",
     "the source, two nameless files, and a socket to the importer", &unpack_tree_jail},
};

static json_t *describe_helper_jail(const struct jail_spec *spec)
{
    json_t *directories = json_array(), *capabilities = json_array();

    for (size_t i = 0; i < spec->directory_count; i++)
        json_array_append_new(directories, json_pack("{ss ss}", "name", spec->directories[i].name,
                                                     "for", report_use(spec->directories[i].use)));
    for (size_t i = 0; i < spec->capability_count; i++)
        json_array_append_new(capabilities, json_pack("{ss ss}", "name", spec->capabilities[i].name,
                                                      "reason", spec->capabilities[i].reason));
    return json_pack("{so so so so ss so}", "layers", report_layers(spec, true), "directories",
                     directories, "capabilities", capabilities, "limits", report_limits(spec),
                     "other_calls", spec->refuses_softly ? "fail" : "kill", "calls",
                     report_calls(spec, 0, false));
}

json_t *report_helpers(void)
{
    json_t *all = json_object();

    for (size_t i = 0; i < ARRAY_SIZE(helpers); i++) {
        json_t *helper =
            json_pack("{ss ss}", "runs_for", helpers[i].runs_for, "holds", helpers[i].holds);

        json_object_update_new(helper, describe_helper_jail(helpers[i].jail->spec));
        json_object_set_new(all, helpers[i].name, helper);
    }
    return all;
}
