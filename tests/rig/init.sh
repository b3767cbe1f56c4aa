#!/bin/sh
# The rig's first process: puts the host's files, under a writable layer that is thrown away, at /.
# The Intel rig has a disk there instead. The arguments are the agent's.
set -e
export PATH=/bin

mount -t devtmpfs dev /dev
for module in /modules/*; do
    # Some are alternatives for a CPU feature; a missing one that matters fails below.
    insmod "$module" 2>/dev/null || true
done

# The kernel passes root_disk and userland_hex on from its command line.
if [ -n "${root_disk:-}" ]; then
    until [ -b "$root_disk" ]; do usleep 10000; done
    mount -t ext4 -o noatime,noinit_itable "$root_disk" /mnt
else
    mkdir /host /disk
    mount -t 9p -o ro,trans=virtio,version=9p2000.L,msize=512000,cache=loose host /host
    mount -t ext4 -o noatime,noinit_itable /dev/vda /disk
    mkdir /disk/upper /disk/work
    mkdir -m 1777 /disk/scratch
    mount -t overlay -o lowerdir=/host,upperdir=/disk/upper,workdir=/disk/work root /mnt
    # For another architecture's programs.
    if [ -n "${userland_hex:-}" ]; then
        mkdir /userland /disk/usr-upper /disk/usr-work
        mount --bind "/host$(echo "$userland_hex" | xxd -r -p)/usr" /userland
        mount -t overlay -o lowerdir=/userland,upperdir=/disk/usr-upper,workdir=/disk/usr-work usr /mnt/usr
    fi
    mkdir -p /mnt/scratch
    mount --bind /disk/scratch /mnt/scratch
fi

cd /mnt
mkdir -p /dev/pts /dev/shm
mount --move /dev dev
mount -t devpts -o ptmxmode=666 devpts dev/pts
mount -t tmpfs shm dev/shm
mount -t tmpfs -o mode=755 run run
mount -t proc proc proc
mount -t sysfs sys sys
mount -t cgroup2 -o favordynmods cgroup sys/fs/cgroup
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin
ln -s fd/1 dev/stdout
ln -s fd/2 dev/stderr
ip link set lo up
hostname rig

# An ordinary user, "tester", who may use KVM.
sed -i -e '/^kvm:/d' -e '/^tester:/d' etc/group etc/passwd
printf 'kvm:x:60001:tester\ntester:x:60000:\n' >>etc/group
echo 'tester:x:60000:60000::/scratch/tester:/bin/sh' >>etc/passwd
mkdir scratch/tester
chown 60000:60000 scratch/tester
chown 0:60001 dev/kvm
chmod 660 dev/kvm
chmod 666 dev/net/tun

mkdir run/rig
cp /agent run/rig/
# Not chroot, after which no user namespace can be made.
exec switch_root /mnt /run/rig/agent "$@"
