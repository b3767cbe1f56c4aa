/*
 * The programs beside the monitor that read a guest's or a stranger's bytes, jailed or not. Nothing
 * derives this table from their code: change it together with docs/threat-model.md.
 */
#include "protocol/detached_protocol.h"
#include "protocol/egress_protocol.h"
#include "protocol/protocol.h"
#include "tools/surface/surface_report.h"

#define QUOTED(token)     #token
#define AS_TEXT(constant) QUOTED(constant)
#define INIT_PORT         "port " AS_TEXT(PROTOCOL_PORT)
#define USERS_RIGHTS      "all that your user can"

struct reading_process {
    const char *name, *program;
    const char *from; /* The kind of device that carries the bytes, or FROM_OUTSIDE. */
    const char *path, *reads;
    const char *runs_for, *reaches; /* NULL for a helper, whose jail says these. */
};

static const struct reading_process processes[] = {
    {"relay", "thimble-relay", "vsock", "a port for each forward",
     "the bytes of forwarded connections, which it does not parse"},
    {"egress", "thimble-egress", "vsock", "port " AS_TEXT(EGRESS_PORT),
     "names to look up and to connect to; TLS and HTTP, from the guest and from servers"},
    {"share", "thimble-share", "vsock", "a port for each share", "FUSE requests"},
    {"pod_share", "thimble-share", "vsock", "the port of the pod's share", "FUSE requests"},
    {"keeper", "thimble-keeper", "vsock", INIT_PORT " and port " AS_TEXT(DETACHED_REPORT_PORT),
     "init's answers, and reports from any program in the guest; also the console's last lines, "
     "what the monitor and the helpers say, and a snapshot's manifest",
     "every guest of the command or the library", USERS_RIGHTS ", and the guest's secrets"},
    {"guest_jobs", "children of thimble-keeper", "vsock", INIT_PORT,
     "init's answers, such as ranges of free memory, and the monitor's",
     "a trim, or sending a migration", "the same as the keeper"},
    {"library", "libthimble, in thimble, thimble-tar or your own program", "vsock", INIT_PORT,
     "output, exit statuses, trees of files, and an overlay's changes",
     "commands, copies, diff and apply", "all that its caller can"},
    {"runtime", "thimble-runtime", "vsock", INIT_PORT,
     "containers' streams, statuses and lists of processes, and port-forward's connections",
     "each container and exec of a pod", "all that root can"},
    {"resolver", "children of thimble-egress", "vsock", "passed on by egress",
     "well-formed names that a rule permits, and the name servers' answers",
     "--allow with no --net", USERS_RIGHTS},
    {"git", "git", "vsock", "passed on by the library", "the files that the guest has changed",
     "making a patch", USERS_RIGHTS},
    {"passt", "passt", "net", "the link's socket", "the frames that pass the egress filter",
     "--net user", "the host's network, from a sandbox of its own"},
    {"unpack_archive", "a child of thimble-image", FROM_OUTSIDE, "an image, or a guest's commit",
     "archives, compressed layers and manifests"},
    {"unpack_tree", "a child of thimble-image", FROM_OUTSIDE, "an image",
     "a directory's names, attributes and files"},
    {"importer", "thimble-image", FROM_OUTSIDE, "an image",
     "the unpacker's reports, an image's header and settings, and the digests in a manifest",
     "pulling, importing or committing", USERS_RIGHTS},
    {"skopeo", "skopeo", FROM_OUTSIDE, "a registry",
     "HTTP answers and manifests; it unpacks no layer", "pulling",
     USERS_RIGHTS ", and your logins"},
    {"receiver", "children of thimble-keeper", FROM_OUTSIDE, "a migration",
     "the sender's offer, and the guest's memory, disks and state", "thimble receive",
     "the same as the keeper"},
    {"tar", "thimble-tar", FROM_OUTSIDE, "a tar stream",
     "an archive, which may be compressed, on its way into a guest", "thimble cp from stdin",
     USERS_RIGHTS},
};

json_t *report_processes(void)
{
    json_t *all = json_object();

    for (const struct reading_process *process = processes;
         process < processes + ARRAY_SIZE(processes); process++)
        json_object_set_new(all, process->name,
                            json_pack("{ss ss ss ss ss* ss*}", "program", process->program, "from",
                                      process->from, "path", process->path, "reads", process->reads,
                                      "runs_for", process->runs_for, "reaches", process->reaches));
    return all;
}
