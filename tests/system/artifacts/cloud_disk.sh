#!/bin/bash
# A disk laid out as Debian's cloud images are: partitions, Debian's kernel, systemd and cloud-init.
# Its cloud-init knows only the NoCloud source, so that it never asks a network for its data.
# shellcheck source=tests/system/artifacts/lib.sh
source "$(dirname "$0")/lib.sh"

readonly ROOT_UUID=5f0c6d1e-7a53-4b0e-9c55-0c10d0000001 ROOT_OFFSET=$((8 << 20))

make_artifact() {
    bootstrap_debian "$1.tar" "linux-image-cloud-$(debian_arch)" initramfs-tools zstd systemd-sysv \
        udev cloud-init openssh-server
    truncate --size 1G "$1"
    sfdisk --quiet "$1" <<END
label: gpt
${1}15 : start=1MiB, size=7MiB, type=uefi
${1}1 : start=$((ROOT_OFFSET / 512)), size=1000MiB, type=linux, uuid=$ROOT_UUID
END
    mkdir "$1.tree"
    fakeroot bash -eu -s "$1" "$ROOT_UUID" "$ROOT_OFFSET" <<'END'
cd "$1.tree"
tar --extract --file "$1.tar"
rm -f etc/ssh/ssh_host_*
echo 'datasource_list: [NoCloud]' >etc/cloud/cloud.cfg.d/99_tests.cfg
echo "PARTUUID=$2 / ext4 rw,discard,errors=remount-ro,x-systemd.growfs 0 1" >etc/fstab
echo '/dev/vda15 /boot/efi vfat defaults 0 0' >>etc/fstab
mkfs.ext4 -q -F -E "offset=$3,nodiscard" -d . "$1" 1000M
END
    rm -rf "$1.tree" "$1.tar"
}

artifact cloud.raw
