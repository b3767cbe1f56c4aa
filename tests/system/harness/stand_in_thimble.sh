#!/bin/sh
# Stands in for the `thimble` command under `thimble bench`, with no guest. It appends its arguments
# to $CALLS. A guest is a file in $GUESTS. With $NO_TEMPLATES, every start is a boot.
set -eu
echo "$*" >>"$CALLS"
templates=${THIMBLE_TEMPLATE_DIR:-$THIMBLE_STATE_DIR/.templates}

# As the real one, the builder has its lock before the command returns, and is done later.
build_template() {
    mkdir -p "$templates"
    exec 9>"$templates/lock"
    flock 9
    (sleep 0.3 && mkdir "$templates/shape") &
}

start_guest() {
    case $* in
    *--from*) test -d snapshot && origin=snapshot ;;
    *--cold*) origin=boot ;;
    *)
        origin=template
        [ -d "$templates/shape" ] || origin=boot
        [ "$origin${NO_TEMPLATES:-}" != boot ] || build_template
        ;;
    esac
    case $* in
    *--events*) echo '{"event":"start","annotation":{"origin":"'"$origin"'"}}' >>events ;;
    esac
}

for last; do :; done
case $1 in
run) start_guest "$@" ;;
start) start_guest "$@" && touch "$GUESTS/$last" ;;
exec) test -e "$GUESTS/$2" && exec sh -c "$last" ;;
snapshot) test -e "$GUESTS/$2" && mkdir "$3" ;;
fork) echo '{"event":"fork","pause_ns":2500000}' >>events && shift && cd "$GUESTS" && touch "$@" ;;
ls) if [ "$2" = -q ]; then ls "$GUESTS"; else echo '[]'; fi ;;
stop) shift && cd "$GUESTS" && rm "$@" ;;
esac
