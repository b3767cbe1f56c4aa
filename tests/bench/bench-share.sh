#!/bin/bash
# git status, a large read and tar x on a shared folder, on QEMU's virtio-9p and on the guest's own
# disk; then how a share's time and memory grow with the tree. These variables choose what runs:
#   FILES      the size of the tree; at 20000, a run takes over an hour, and its guests often stick
#   PLACES     some of the columns, or nothing
#   WORKLOADS  some of the rows
#   GROWTH     the two sizes of the table of growth, or nothing
#   CLOCK      wall for the rig's wall time, in which no guest sticks
# shellcheck source=tests/bench/lib.sh
source "$(dirname "$0")/lib.sh"

: "${FILES:=2000}" "${WORKLOADS:=status read tar}" "${GROWTH=$FILES $((10 * FILES))}"
: "${PLACES=share 9p-none 9p-loose disk}"
case ${CLOCK:=virtual} in
virtual) ;;
wall) RIG_FLAG=--cpus=1 ;;
*) die "CLOCK is virtual or wall" ;;
esac
export FILES WORKLOADS GROWTH PLACES CLOCK
export MEMORY_MIB=1024 LARGE_MIB=128 ATTEMPTS=8 PATIENCE_SECONDS=600

# start_thimble PLACE VARIABLE...
start_thimble() {
    local flags=(--disk disk) variable
    [[ $1 != share ]] || flags=(--volume /mnt:/mnt)
    for variable in "${@:2}"; do
        flags+=(--env "$variable")
    done
    thimble start --cold --jail strict --memory "${MEMORY_MIB}M" --rootfs "$GUEST/root.img" "${flags[@]}" guest
    pid_of monitor >run/monitor
    exec thimble exec guest -- /init
}

# The same for QEMU. Debian's kernel finds its devices only through ACPI. It is told not to clear
# what it allocates, since Thimble's does not.
start_qemu() {
    echo "$BASHPID" >run/monitor
    exec "$QEMU" -M microvm,pit=off,pic=off,rtc=off,isa-serial=off,x-option-roms=off -bios "$QBOOT" \
        -accel kvm -cpu host -m "$MEMORY_MIB" -nodefaults -no-user-config -display none -no-reboot \
        -global virtio-mmio.force-legacy=false -chardev stdio,id=console \
        -device virtio-serial-device,max_ports=1 -device virtconsole,chardev=console \
        -fsdev local,id=host,path=/mnt,security_model=none -device virtio-9p-device,fsdev=host,mount_tag=host \
        -kernel "$DEBIAN_KERNEL" -initrd "$GUEST/initrd" \
        -append "console=hvc0 quiet panic=-1 swiotlb=noforce noreplace-smp tsc=nowatchdog init_on_alloc=0 ${*:2}"
}

# The guests' exits and the host's context switches so far.
counters() {
    echo "$(</sys/kernel/debug/kvm/exits) $(sed -n 's/^ctxt //p' /proc/stat)"
}

# follow_guest PLACE FILES: reads what share/guest.sh prints. Leaves lines of PLACE FILES ROW VALUE
# in run/figures.
follow_guest() {
    local word name value exits switches now
    while IFS=$' \r' read -r -t "$PATIENCE_SECONDS" word name value && [[ $word != end ]]; do
        case $word in
        begin) if [[ $CLOCK == virtual ]]; then kill_when_stuck "$(<run/monitor)" 0.3 & fi ;;
        start) read -r exits switches <<<"$(counters)" ;;
        figure)
            read -ra now <<<"$(counters)"
            echo "$1 $2 $name $((value / 1000))" >>run/figures
            say "$1, $2 files, $name: $((value / 1000)) $CLOCK ms, $((now[0] - exits)) exits," \
                "$((now[1] - switches)) context switches on the host"
            ;;
        *) echo "$word $name $value" >>run/log ;;
        esac
    done
    [[ $word/$name == end/0 ]]
}

# try_guest PLACE FILES WORKLOADS. Every guest gets a new copy of one ext4 image: as its disk, or
# mounted on the host, with all of it in the host's caches.
try_guest() {
    local monitor=qemu status=0
    [[ $1 != share && $1 != disk ]] || monitor=thimble
    rm -rf run && mkdir run && mkfifo run/console && touch run/log
    cp "$IMAGES/$2" disk
    [[ $1 == disk ]] || { mount -o loop,noatime disk /mnt && find /mnt -size +0 -type f -exec cat {} + >/dev/null; }
    "start_$monitor" "$1" "place=$1" "files=$2" "workloads=${3// /,}" "last_mib_md5=$LAST_MIB_MD5" \
        </dev/null >run/console 2>>run/log &
    follow_guest "$1" "$2" <run/console || status=1
    [[ $1/$status != share/0 ]] || echo "$1 $2 helper $(private_kib "$(pidof thimble-share)")" >>run/figures
    { jobs -pr | xargs -r kill -KILL; wait; } 2>/dev/null
    thimble stop --all >/dev/null
    [[ $1 != disk ]] || mount -o loop,noatime disk /mnt
    [[ $3 != *tar* || $status != 0 ]] || /usr/bin/tar --compare -f "$GUEST/project.tar" -C /mnt/unpacked >>run/log || status=1
    umount -d /mnt
    return $status
}

run_guest() {
    local attempt
    for ((attempt = 1; ; attempt++)); do
        ! try_guest "$@" || break
        [[ -e run/stuck && $attempt -lt $ATTEMPTS ]] || die "the guest on $1 failed: $(head -n 20 run/log)"
        say "the guest on $1 is stuck; starting it again"
    done
    cat run/figures
}

measure() {
    local place files
    # With one CPU, a halted guest that polls only keeps its devices waiting.
    echo 0 >/sys/module/kvm/parameters/halt_poll_ns
    for files in $GROWTH; do
        run_guest share "$files" find >>growth
    done
    [[ -z $GROWTH ]] || tabulate 2 "${CLOCK^} ms on a share, by files" <growth
    for place in $PLACES; do
        run_guest "$place" "$FILES" "$WORKLOADS" >>places
    done
    [[ -z $PLACES ]] || tabulate 1 "${CLOCK^} ms, $FILES files" <places
}

# tabulate FIELD TITLE: a column for each value of that field.
tabulate() {
    awk -v field="$1" -v title="$2" '
        function row(label, name,   c) {
            printf "%-36s", label
            for (c = 1; c <= columns; c++)
                printf " %10s", name ? values[name, heads[c]] : heads[c]
            print ""
        }
        $field != heads[columns] { heads[++columns] = $field }
        !seen[$3]++ { names[++rows] = $3 }
        { values[$3, $field] = $4 }
        END {
            row(title, "")
            for (r = 1; r <= rows; r++)
                row(names[r] == "helper" ? "private memory of the helper, KiB" : names[r], names[r])
        }'
}

large_file() {
    seq 100000000 | head -c "${LARGE_MIB}M" || true
}

# make_image FILES DIR. The index must hold on a copy and under any owner, so git goes by each
# file's size and time alone. It reads no file then, and they can be empty.
make_image() (
    mkdir -p "$2"/tree/{project,unpacked}
    large_file >"$2/tree/large"
    cd "$2/tree/project"
    python3 "$ROOT/tests/bench/make_tree.py" empty-project "$1" | tar -x
    export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
    git init --quiet --initial-branch main --template ''
    git config core.checkStat minimal
    git config core.trustCtime false
    git config core.untrackedCache false
    git add .
    git -c user.name=bench -c user.email=bench@example.com -c gc.auto=0 commit --quiet --message Tree
    git repack -adq
    # There is room to unpack as many files again, up to the most that the archive has.
    mkfs.ext4 -q -b 4096 -N $((($1 + FILES) * 11 / 10 + 1000)) -J size=16 -E lazy_itable_init=0 \
        -d "$2/tree" "$2/image" $((LARGE_MIB + 48 + $1 / 1000 + FILES / 180))M
    rm -rf "$2/tree"
)

make_guest() {
    local tree=$GUEST/tree
    busybox_tree "$tree"
    copy_with_libraries "$tree" /bin/bash /usr/bin/{git,tar}
    install "$ROOT/tests/bench/share/guest.sh" "$tree/init"
    mkdir "$tree/etc"
    printf '[safe]\ndirectory = *\n' >"$tree/etc/gitconfig"
    python3 "$ROOT/tests/bench/make_tree.py" project "$FILES" >"$GUEST/project.tar"
    cp "$GUEST/project.tar" "$tree/"
    "$BUILD/bin/thimble" image import "$tree" "$GUEST/root.img" >/dev/null
    copy_debian_modules "$tree/modules" virtio_mmio 9pnet_virtio 9p
    pack_initramfs "$tree" "$GUEST/initrd"
}

[[ $ARCH == x86_64 ]] || { say "this benchmark is only for x86-64" && exit; }
# Debian's build for microvm alone has no 9p, so this is the full one.
qemu=$(dirname "$("$ROOT/tests/rig/qemu.sh")")
QEMU=$qemu/usr/bin/qemu-system-x86_64 QBOOT=$qemu/usr/share/qemu/qboot.rom
DEBIAN_KERNEL=$(debian_kernel)/vmlinuz
LAST_MIB_MD5=$(large_file | tail -c 1M | md5sum | cut -d ' ' -f 1)
GUEST=$(mktemp -d) IMAGES=$GUEST/images
trap 'rm -rf "$GUEST"' EXIT
export QEMU QBOOT DEBIAN_KERNEL LAST_MIB_MD5 GUEST IMAGES
make_guest
mkdir "$IMAGES"
recipe=$({ declare -f large_file make_image && echo "$LARGE_MIB $FILES" && cat "$ROOT/tests/bench/make_tree.py"; } | digest)
for files in ${PLACES:+$FILES} $GROWTH; do
    image=$(cached "bench-share-$files" "$recipe" make_image "$files")
    ln -sf "$image/image" "$IMAGES/$files"
done
LD_LIBRARY_PATH=$qemu/usr/lib/x86_64-linux-gnu:$qemu/lib/x86_64-linux-gnu \
    in_virtual_time measure "$QEMU" "$QBOOT" "$DEBIAN_KERNEL" "$GUEST" /usr/bin/tar </dev/null
