#!/bin/bash
# Starting a pod through containerd 2, with thimble-runtime and with runc; and the memory of an idle container.
# shellcheck source=tests/bench/lib.sh
source "$(dirname "$0")/lib.sh"

# Few, since a guest now and then sticks in virtual time.
export SAMPLES=${RUNS:-2} IMAGE=docker.io/library/small:1

make_pod_files() {
    copy_debian_modules "$1/modules" bridge veth tun overlay sch_ingress cls_u32 act_mirred
    busybox_tree "$1/root"
    umoci init --layout "$1/image"
    umoci new --image "$1/image:1"
    umoci insert --rootless --image "$1/image:1" "$1/root" /
    umoci config --image "$1/image:1" --config.env PATH=/bin --config.cmd sleep --config.cmd 86400
    tar --create --file "$1/image.tar" --directory "$1/image" .
    rm -rf "$1"/{root,image}
}

start_containerd() {
    local cri='[plugins."io.containerd.grpc.v1.cri"' module
    for module in "$FILES"/modules/*; do insmod "$module" 2>/dev/null || true; done
    mkdir -p /run /var/lib /etc cni
    touch /etc/hosts /etc/resolv.conf
    echo '{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "isDefaultGateway": true,
        "ipam": {"type": "host-local", "subnet": "10.88.0.0/16"}}]}' >cni/pods.conflist
    cat >config.toml <<END
version = 2
$cri]
sandbox_image = "$IMAGE"
$cri.cni]
bin_dir = "$PLUGINS"
conf_dir = "$PWD/cni"
$cri.containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
$cri.containerd.runtimes.thimble]
runtime_type = "io.containerd.runc.v2"
options = {BinaryName = "$BUILD/bin/thimble-runtime"}
END
    containerd --config config.toml 2>containerd.log &
    until grep -q 'successfully booted' containerd.log; do sleep 0.05; done
    ctr --namespace k8s.io images import --base-name "${IMAGE%:*}" "$FILES/image.tar" >/dev/null
}

# time_pods RUNTIME SAMPLES: critest's own benchmarks, of a sandbox and of a container in one.
time_pods() {
    say "timing $2 of each with $1"
    mkdir -p "$1"
    printf '%sNumber: %s\n' pods "$2" containers "$2" >samples.yaml
    echo "defaultTestContainerImage: $IMAGE" >images.yaml
    "$CRITEST" --benchmark --runtime-endpoint unix:///run/containerd/containerd.sock --runtime-handler "$1" \
        --benchmarking-params-file samples.yaml --test-images-file images.yaml --benchmarking-output-dir "$1" \
        --ginkgo.skip 'Image|from scratch' >critest.log 2>&1 || { tail -n 40 critest.log >&2 && false; }
}

measure() {
    local runtime program
    export PATH=$PROGRAMS:$PATH
    start_containerd
    time_pods thimble 1
    while pidof thimble-builder >/dev/null; do sleep 0.05; done
    for runtime in runc thimble; do
        program=${runtime/thimble/thimble-runtime}
        time_pods "$runtime" "$SAMPLES"
        ctr --namespace k8s.io run --detach --runc-binary "$(which "$program")" "$IMAGE" "$runtime"
        sleep 0.1
        echo "{\"runtime\": \"$runtime\", \"idle_bytes\": $(cat "/sys/fs/cgroup/k8s.io/$runtime/memory.current"),"
        echo "\"pod\": $(cat "$runtime"/pod_*.json), \"container\": $(cat "$runtime"/container_*.json)}"
    done
}

stage_pod_kernel "$BUILD"
debian=$(test_artifact containerd_tree)/usr newer=$(test_artifact containerd_2_tree)/usr/bin
FILES=$(cached bench-pod "$(debian_kernel | digest)" make_pod_files)
PLUGINS=$(test_artifact engines_tree)/usr/lib/cni CRITEST=$(test_artifact critest_program)
export FILES PLUGINS CRITEST PROGRAMS=$newer:$debian/bin:$debian/sbin
in_virtual_time measure "$FILES" "$CRITEST" "$newer"/* "$debian"/{bin/ctr,sbin/runc} \
    "$PLUGINS"/{bridge,host-local,loopback} </dev/null | python3 "$ROOT/tests/bench/pod_figures.py"
