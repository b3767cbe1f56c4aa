#!/bin/bash
# The one layer of the images that stand in for critest's: BusyBox, nginx, ipcs, pgrep and a set-ID program.
# shellcheck source=tests/system/artifacts/lib.sh
source "$(dirname "$0")/lib.sh"
source "$ROOT/scripts/libraries.sh"

make_artifact() {
    local all=$1.all tree=$1.tree applet library
    # The static BusyBox's shell runs its own applets, and so would not notice one that is masked.
    unpack_debian "$all" base-passwd busybox nginx procps util-linux
    mkdir -p "$tree"/{etc/nginx,root,run,tmp,usr/{bin,lib,lib64},var/{lib/nginx,log/nginx,www}}
    chmod 1777 "$tree/tmp"
    ln -s usr/{bin,lib,lib64} "$tree"
    ln -s ../run "$tree/var/run"
    cp "$all"/usr/{bin/{busybox,ipcs,pgrep},sbin/nginx} "$tree/usr/bin"
    for library in $(LD_LIBRARY_PATH=$(echo "$all"/usr/lib/*-linux-gnu) libraries_of "$tree"/usr/bin/*); do
        install -D "$library" "$tree${library#"$all"}"
    done
    for applet in $("$tree/usr/bin/busybox" --list); do
        [[ -e $tree/usr/bin/$applet ]] || ln "$tree/usr/bin/busybox" "$tree/usr/bin/$applet"
    done
    gcc -s -include stdio.h -include unistd.h -x c -o "$tree/usr/bin/effective-uid" - \
        <<<'int main(void) { printf("Effective uid: %d\n", geteuid()); }'
    chmod u+s "$tree/usr/bin/effective-uid"
    cat "$all/usr/share/base-passwd/passwd.master" - >"$tree/etc/passwd" <<<'default-user:x:1000:1000::/:/bin/sh'
    cat "$all/usr/share/base-passwd/group.master" - >"$tree/etc/group" \
        <<<$'default-user:x:1000:\ngroup-defined-in-image:x:50000:default-user'
    echo hello >"$tree/var/www/index.html"
    echo 'daemon off; user www-data; events {} http { server { listen 80; listen 12003; root /var/www; } }' \
        >"$tree/etc/nginx/nginx.conf"
    rm -rf "$all"
    pack_layer "$tree" "$1"
}

artifact cri-layer
