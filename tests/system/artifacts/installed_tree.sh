#!/bin/bash
# What `cmake --install` makes of this build, moved elsewhere. In its bin/ is also the C example,
# built against it with pkg-config and with CMake. It is made every time.
# shellcheck source=tests/system/artifacts/lib.sh
source "$(dirname "$0")/lib.sh"

directory=$THIMBLE_BUILD_DIR/tests/system/installed
prefix=$directory/moved
rm -rf "$directory"
cmake --install "$THIMBLE_BUILD_DIR" --prefix "$directory/first" --strip >/dev/null
mv "$directory/first" "$prefix"

library=$(dirname "$(find "$prefix" -name libthimble.so)")
rpath=-Wl,-rpath,\$ORIGIN/..${library#"$prefix"}
# Without -r, so that pkg-config's escaped spaces stay inside their words.
# shellcheck disable=SC2162
read -a flags < <(PKG_CONFIG_LIBDIR=$library/pkgconfig pkg-config --cflags --libs thimble)
cc "$ROOT/docs/examples/run.c" "${flags[@]}" "$rpath" -o "$prefix/bin/by-pkg-config"

cat >"$directory/CMakeLists.txt" <<END
cmake_minimum_required(VERSION 3.25)
project(user C)
find_package(thimble 0.1 REQUIRED)
add_executable(by-cmake "$ROOT/docs/examples/run.c")
target_link_libraries(by-cmake thimble::thimble)
END
cmake -S "$directory" -B "$directory/user" -G Ninja -DCMAKE_PREFIX_PATH="$prefix" >/dev/null
cmake --build "$directory/user" >/dev/null
cp "$directory/user/by-cmake" "$prefix/bin/"
echo "$prefix"
