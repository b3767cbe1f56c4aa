#!/bin/bash
# How files.tar.xz was made. Usage, as root: make.sh RELEASED-THIMBLE EMPTY-DIRECTORY
set -euo pipefail
thimble=$1 work=$2

in_the_rig() {
    mkdir /scratch/files
    cd /scratch/files
    cp "$work/files/image.img" .
    export THIMBLE_STATE_DIR=/scratch/state
    "$thimble" run --rootfs image.img --workspace workspace.img --scratch 16M -- sh -ec '
        rm deleted; echo "from the workspace" >changed; mkdir -m 700 new; seq 10000 >new/numbers'

    # passt wants a default route. This one leads nowhere.
    ip link add uplink type dummy
    ip address add 192.0.2.2/24 dev uplink
    ip link set uplink up
    ip route add default via 192.0.2.1
    "$thimble" start --rootfs image.img --memory 32M --scratch 8M --net user --env GIVEN=at-start box
    "$thimble" exec box -- sh -ec 'echo "from the snapshot" >changed; echo "from memory" >/dev/shm/note'
    "$thimble" exec --detach box -- httpd -f -p 8080 -h /srv
    "$thimble" exec box -- sh -c 'until netstat -ltn | grep -q :8080; do sleep 1; done'
    "$thimble" snapshot box snapshot
    "$thimble" stop box

    tar --create --sparse --sort name --file "$work/files.tar" image.img snapshot workspace.img
}

if [[ -v THIMBLE_RIG ]]; then
    in_the_rig
    exit
fi

script=$(realpath "$0")
mkdir "$work/files"
cd "$work/files"
# What `docker save` would write for a BusyBox image with settings and a few odd files.
mkdir -p ../root/{bin,etc,srv} ../saved
(
    cd ../root
    cp /bin/busybox bin/
    bin/busybox --list | grep -vx busybox | xargs -I{} ln -s busybox bin/{}
    printf '%s\n' root:x:0:0::/:/bin/sh >etc/passwd
    echo "from the image" | tee srv/kept srv/deleted >srv/changed
    ln srv/kept srv/linked
    chown 1234:5678 srv/kept
    chmod 4751 srv/kept
    touch -d @1700000000 srv/kept
    tar --create --file ../saved/layer.tar .
    cd ../saved
    cat >config.json <<END
{"architecture": "amd64", "os": "linux",
 "config": {"Env": ["PATH=/bin", "ORIGIN=image"], "WorkingDir": "/srv",
            "Entrypoint": ["env", "ENTERED=yes"], "Cmd": ["sh", "-c", "echo \$ORIGIN \$ENTERED \$PWD"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum layer.tar | cut -c1-64)"]}}
END
    echo '[{"Config": "config.json", "RepoTags": ["released:1"], "Layers": ["layer.tar"]}]' >manifest.json
    tar --create --file ../saved.tar ./*
)
"$thimble" image import ../saved.tar image.img

"${script%/tests/*}/dev" rig --cpus 1 --share "$work" -- "$script" "$@"
xz --x86 --lzma2=preset=9e "$work/files.tar"
