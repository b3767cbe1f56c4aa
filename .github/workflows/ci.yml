name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  # Every check, and the release's files. The tests boot their guests in the rig, so they need no KVM.
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { arch: x86_64, runner: ubuntu-24.04 }
          - { arch: arm64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 180
    container:
      # The older Debian, so that the .deb installs on both.
      image: debian:12
      # mmdebstrap mounts /proc in the roots that it makes for the tests.
      options: --privileged
    env:
      THIMBLE_CACHE_DIR: /var/cache/thimble-dev
    steps:
      # The mirror keeps the source only of each package's newest version.
      - run: apt-get -q update && apt-get -q upgrade --yes && apt-get -q install --yes ca-certificates git zstd
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      # A release is built from nothing.
      - if: github.ref_type != 'tag'
        uses: actions/cache@v4
        with:
          path: |
            /var/cache/thimble-dev/kernel-default-*
            /var/cache/thimble-dev/kernel-peers-*
            /var/cache/thimble-dev/kernel-full-*
          key: kernels-${{ matrix.arch }}-${{ hashFiles('guest-kernel-config/**') }}
      - run: .ci/run
      - run: ./dev release ${{ github.ref_type == 'tag' && '--sources' || '' }}
      - uses: actions/upload-artifact@v4
        with:
          name: release-${{ matrix.arch }}
          if-no-files-found: error
          path: |
            build/thimble-*.tar*
            build/thimble_*.deb
            build/thimble_sandbox-*.whl
            build/thimble-sandbox-*.tgz

  # The archive, as an ordinary user of Ubuntu, on the runner's own KVM. The arm64 runners have none.
  hardware:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    defaults:
      run:
        shell: bash # with pipefail
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: release-x86_64
      - name: Unpack the archive, and allow KVM and user namespaces
        run: |
          mkdir thimble
          tar --extract --file thimble-*-x86_64.tar.gz --strip-components 1 --directory thimble
          echo "$PWD/thimble/bin" >>"$GITHUB_PATH"
          sudo chmod a+rw /dev/kvm
          sudo thimble/libexec/thimble/apparmor-setup
      - run: thimble doctor --self-test | tee self-test.txt
      - run: thimble bench boot --jail strict --output boot.json
      - run: thimble bench restore --jail strict --output restore.json
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: hardware-results
          path: |
            self-test.txt
            boot.json
            restore.json

  publish:
    if: github.ref_type == 'tag'
    needs: [build, hardware]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    env:
      GH_TOKEN: ${{ github.token }}
      GH_REPO: ${{ github.repository }}
    steps:
      - uses: actions/download-artifact@v4
        with:
          pattern: release-*
          merge-multiple: true
      - name: Attach the files to the tag
        run: |
          sha256sum thimble* >SHA256SUMS
          gh release view "$GITHUB_REF_NAME" || gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes
          gh release upload "$GITHUB_REF_NAME" --clobber thimble* SHA256SUMS
