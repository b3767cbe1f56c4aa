#!/bin/bash
# The relay: a stream each way through a name rule, beside raw vsock and --net user, and a new
# connection beside one through a forward.
# shellcheck source=tests/bench/lib.sh
source "$(dirname "$0")/lib.sh"

export STREAM_MIB=24 CONNECTIONS=20 REPEATS=${RUNS:-1} SERVER=203.0.113.7
export TOOLS=$BUILD/tests/bench/io THIMBLE_STATE_DIR=/tmp/state

# The server's address counts as public, but leads to the rig itself. passt wants a default route.
prepare_host() {
    local program=passt libraries
    # With one CPU, a halted guest that polls only keeps the host's side waiting.
    echo 0 >/sys/module/kvm/parameters/halt_poll_ns
    tunctl -t uplink >/dev/null
    ip address add 192.0.2.2/24 dev uplink
    ip link set uplink up
    ip route add default via 192.0.2.1
    ip route add local "$SERVER" dev lo
    unset SSL_CERT_FILE {http,https,no}_proxy {HTTP,HTTPS,NO}_PROXY
    mkdir -p /etc
    echo "$SERVER far.test" >/etc/hosts
    echo "nameserver 127.0.0.1" >/etc/resolv.conf
    echo "nobody:x:65534:65534::/:" >/etc/passwd # passt becomes this user.
    chmod 755 / /tmp
    # Started through its own loader, passt cannot find its faster build by itself.
    ! grep -qw avx2 /proc/cpuinfo || program=passt.avx2
    libraries=$(echo "$PASST"/lib/*-linux-gnu)
    printf '#!/bin/sh\nexec %s/ld-linux-* --library-path %s %s "$@"\n' \
        "$libraries" "$libraries" "$PASST/bin/$program" >/bin/passt
    chmod +x /bin/passt
}

# start_guest FLAG...
start_guest() {
    thimble start --cold --jail strict --memory 256M "$@" guest
    thimble cp "$TOOLS/stream" guest:/bin/stream
    thimble cp "$TOOLS/visits" guest:/bin/visits
}

# median TOOL AMOUNT HOST-MODE HOST-ENDPOINT GUEST-MODE GUEST-ENDPOINT: of the figures that the
# guest's side prints, after one run that warms it up.
median() {
    local run
    for ((run = 0; run <= REPEATS; run++)); do
        timeout 4 "$TOOLS/$1" "$3" "$4" "$2" 2>&1 | {
            read -r _ # It is listening.
            thimble exec --timeout 3s guest -- "$1" "$5" "$6" "$2" </dev/null
            cat >/dev/null
        }
    done | sed 1d | sort -n | sed -n "$(((REPEATS + 1) / 2))p"
}

# rate from|to HOST-ENDPOINT GUEST-ENDPOINT: of a stream from the guest, or to it.
rate() {
    case $1 in
    from) median stream "$STREAM_MIB" receive "$2" send "$3" ;;
    to) median stream "$STREAM_MIB" send "$2" receive "$3" ;;
    esac
}

# compare LABEL TARGET HOST-ENDPOINT GUEST-ENDPOINT: the rates in `relayed` over those of another path.
compare() {
    local way other
    for way in from to; do
        other=$(rate "$way" "$3" "$4")
        report "  $way the guest / $1, at $other" "$(ratio "${relayed[$way]}" "$other")" "(target: at least $2)"
    done
}

measure() {
    local listen=tcp-listen:$SERVER:5001 named way forward_ms relay_ms
    local -A relayed
    umask 0 # The jailed monitor must be able to connect to the raw stream's socket.
    prepare_host

    start_guest --allow far.test:5001 --forward "guest:5001=host:$SERVER:5001"
    named=tcp:$(thimble exec guest -- nslookup -type=a far.test | awk '/^Address: [^:]*$/ { print $2 }'):5001
    forward_ms=$(median visits "$CONNECTIONS" answer "$listen" ask tcp:127.0.0.1:5001)
    relay_ms=$(median visits "$CONNECTIONS" answer "$listen" ask "$named")
    report "A new connection through a name rule" "$relay_ms" "virtual ms"
    report "  - one through a forward, at $forward_ms" "$(awk "BEGIN { print $relay_ms - $forward_ms }")" \
        "(target: at most 1)"
    for way in from to; do
        relayed[$way]=$(rate "$way" "$listen" "$named")
        report "A stream $way the guest through a name rule" "${relayed[$way]}" "MiB a virtual second"
    done
    compare "raw vsock" 0.60 "unix-listen:$THIMBLE_STATE_DIR/guest.guest/monitor/vsock_5001" vsock:5001
    thimble stop guest

    start_guest --net user --allow "$SERVER:5001"
    compare "--net user" 1.00 "$listen" "tcp:$SERVER:5001"
    thimble stop guest
}

PASST=$(test_artifact passt).root/usr
export PASST
in_virtual_time measure "$TOOLS"/{stream,visits} "$PASST"/{bin,lib} </dev/null
