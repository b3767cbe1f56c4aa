/*
 * Between thimble-runtime and thimble-pod, its tool in the guest. Both come from one installation,
 * and a running guest may be older than the runtime. To the host, all that comes back is untrusted.
 *
 * The guest has one share, POD_GRANTS. Its top is read-only, and holds a mount for each container's
 * root and each volume, and the files below. A KEY is a random name that the host has given to a
 * container, or to a further process in one.
 *
 * The host runs POD_TOOL with:
 *   create KEY [NAME BYTES]  Creates a container, with a tmpfs of that name and size under
 *                            POD_BUNDLES if it is given. It has the streams of the container's
 *                            process, passes signals on, and ends with its status.
 *   exec KEY PROCESS_KEY     The same for a further process.
 *   await KEY                Prints the process's ID once it exists, or fails with the reason.
 *   link KEY                 Configures eth0.
 *   finish KEY               Removes a container. Prints POD_OUT_OF_MEMORY if it ran out.
 *   ps KEY                   Lists its processes.
 *   connect PORT             Joins its streams to a TCP port of the guest's loopback.
 * For all else it runs POD_CRUN, to which a container's ID is its KEY.
 */
#pragma once

#define POD_TOOL "/usr/bin/thimble-pod"
#define POD_CRUN "/usr/bin/crun"

#define POD_GRANTS  "/run/grants"
#define POD_BUNDLES "/var/lib/pod"
#define POD_CGROUPS "/pod"

/* In POD_GRANTS, with a KEY. Nothing changes below a root while it is there. */
#define POD_ROOT_PREFIX "root-"
#define POD_JSON_SUFFIX ".json" /* The OCI configuration of a container or a process. */
#define POD_LINK_SUFFIX ".link" /* Each `struct netlink_message` to send, less eth0's index. */

/* In POD_BUNDLES/KEY. */
#define POD_ROOT_NAME "root"

#define POD_OUT_OF_MEMORY "out of memory"
