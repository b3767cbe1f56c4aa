#!/bin/bash
# A folder with the Rust ports of pjdfstest and fsx, linked statically so that any guest runs them.
# shellcheck source=tests/system/artifacts/lib.sh
source "$(dirname "$0")/lib.sh"

readonly crates=(pjdfstest@0.2.2 fsx@0.3.2) oldest_rust=1.85

has_rust() {
    local version
    version=$(cargo --version 2>/dev/null) &&
        printf 'cargo %s\n%s\n' "$oldest_rust" "$version" | sort --version-sort --check=quiet
}

install_rust() {
    local package=cargo
    [[ $(debian_codename) != bookworm ]] || package=cargo-web # Debian 12's plain cargo is too old
    "$ROOT/scripts/install-packages.sh" "$package"
    PATH=/usr/bin:$PATH
}

make_artifact() {
    local work=$1.work
    has_rust || install_rust
    # --locked pins what the crates depend on. --target keeps the flags from the compiler's plug-ins.
    RUSTFLAGS='-C target-feature=+crt-static -C strip=symbols' CARGO_PROFILE_DEV_DEBUG=false \
        cargo install --quiet --locked --debug --no-track --root "$work" --target-dir "$work" \
        --target "$(uname -m)-unknown-linux-gnu" "${crates[@]}"
    mv "$work/bin" "$1"
    rm -rf "$work"
    # pjdfstest runs a copy of sleep under another name, which BusyBox would not answer to.
    gcc -static -s -include unistd.h -x c -o "$1/sleep" - <<<'int main(void) { return pause(); }'
}

artifact file-system-suites
