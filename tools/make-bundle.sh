#!/usr/bin/env bash
# Packs heft's source with the libraries that it needs, for a GPU machine with no network. Where a CUDA toolkit
# is here, it adds the program and the plug-in already built, and that machine then needs only its driver,
# cuBLAS and Python (with torch, transformers and peft, for the speeds). If they cannot run there, the check
# builds from source, which takes the toolkit, CMake and a compiler. There:
#     tar -xf heft-bundle.tar.gz && heft-bundle/tools/gpu-check.sh
# MPI is left out, since --gpus needs none; a build uses that machine's own, if it has one.
# Run it on Debian or Ubuntu, with the same kind of processor.
#     tools/make-bundle.sh [--source-only | --simulator] [ARCHIVE]
# --source-only builds nothing, and --simulator adds the CUDA simulator. HEFT_BUILD_DIR names a build folder to
# bring up to date and reuse (default: build-bundle). HEFT_CUDA_ARCHITECTURES, such as "86;89", narrows the
# plug-in; without it a folder keeps its setting, and a new one builds for every GPU.
set -euo pipefail
shopt -s inherit_errexit
case ${1:-} in
--source-only) plugins=() && shift ;;
--simulator) plugins=(heft-cuda heft-cudasim) && shift ;;
*) plugins=(heft-cuda) ;;
esac
if (($# > 1)) || [[ ${1:-} == -* ]]; then
    sed -n '2,/^set /s/^# \?//p' "${BASH_SOURCE[0]}" >&2
    exit 2
fi
archive=$(realpath -m "${1:-$(dirname "${BASH_SOURCE[0]}")/../out/heft-bundle.tar.gz}")
HEFT_BUILD_DIR=${HEFT_BUILD_DIR:-build-bundle}
# shellcheck source=tools/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

MOST_BYTES=$((50 << 20))

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
top=$stage/heft-bundle
libraries=$top/$BUNDLED

# copy FILE DESTINATION, with the licence of its package.
copy() {
    install -D "$1" "$2"
    copy_licence "$1" "$libraries/licences"
}

# Copies every shared library that a file loads, directly or not.
copy_dependencies() {
    local name path
    while read -r name _ path _; do
        [[ $name =~ $SYSTEM_LIBRARIES || -e $libraries/lib/$name ]] || copy "$path" "$libraries/lib/$name"
    done < <(ldd "$1" | grep '=>')
}

# copy_library FILE.so, under the names that the linker and the loader look for.
copy_library() {
    local name
    name=$(objdump -p "$1" | sed -n 's/^ *SONAME *//p')
    copy "$1" "$libraries/lib/$name"
    ln -sf "$name" "$libraries/lib/${1##*/}"
    copy_dependencies "$1"
}

# copy_module NAME: a pkg-config module's headers and libraries, and a description that can be moved.
copy_module() {
    local flag library flags=() links=()
    for flag in $(pkg-config --libs-only-l "$1"); do
        library=$(pkg-config --variable=libdir "$1")/lib${flag#-l}.so
        [[ -e $library ]] || library=$(cc --print-file-name="lib${flag#-l}.so")
        copy_library "$library"
        links+=("$flag")
    done
    dpkg-query --listfiles "$(package_of "$(pkg-config --path "$1")")" | sed -n 's|^/usr/include/||p' |
        tar -C /usr/include -ch --no-recursion -T - | tar -C "$libraries/include" -x
    for flag in $(PKG_CONFIG_ALLOW_SYSTEM_CFLAGS=1 pkg-config --cflags "$1"); do
        flags+=("${flag/#-I\/usr/-I\$\{prefix\}}")
    done
    cat >"$libraries/pkgconfig/$1.pc" <<END
prefix=\${pcfiledir}/..
Name: $1
Description: $1, bundled with heft
Version: $(pkg-config --modversion "$1")
Cflags: ${flags[*]}
Libs: -L\${prefix}/lib ${links[*]}
END
}

copy_pkg_config() {
    copy "$(command -v pkgconf)" "$libraries/bin/pkgconf"
    copy_dependencies "$(command -v pkgconf)"
    install /dev/stdin "$libraries/bin/pkg-config" <<'END'
#!/bin/sh
top=$(dirname "$(dirname "$0")")
LD_LIBRARY_PATH=$top/lib PKG_CONFIG_PATH=$top/pkgconfig PKG_CONFIG_LIBDIR=$top/pkgconfig exec "$top/bin/pkgconf" "$@"
END
}

# Prints the oldest glibc that can load the copied files.
oldest_glibc() {
    objdump -p "$libraries"/lib/* "$libraries/bin/pkgconf" | grep -oP 'GLIBC_\K[0-9.]+' | sort -V | tail -n 1
}

# RPATH, unlike RUNPATH, also serves the libraries' own dependencies. LD_LIBRARY_PATH would force these
# copies on CMake and Python too.
write_cmake_settings() {
    cat >"$libraries/settings.cmake" <<END
execute_process(COMMAND getconf GNU_LIBC_VERSION OUTPUT_VARIABLE libc)
string(REGEX MATCH "[0-9.]+" libc "\${libc}")
if(libc VERSION_LESS $1)
    message(FATAL_ERROR "This bundle needs glibc $1, and this machine has \${libc}. Make it on an older system.")
endif()
set(PKG_CONFIG_EXECUTABLE \${CMAKE_CURRENT_LIST_DIR}/bin/pkg-config CACHE FILEPATH "")
set(CMAKE_PREFIX_PATH \${CMAKE_CURRENT_LIST_DIR} CACHE PATH "")
foreach(kind EXE MODULE SHARED)
    set(CMAKE_\${kind}_LINKER_FLAGS "-Wl,--disable-new-dtags,-rpath,\\"\${CMAKE_CURRENT_LIST_DIR}/lib\\""
        CACHE STRING "")
endforeach()
END
}

# Prints a setting of the build folder's, if it has been configured.
setting() {
    [[ ! -e $BUILD_DIR/CMakeCache.txt ]] || sed -n "s/^$1:[A-Z]*=//p" "$BUILD_DIR/CMakeCache.txt"
}

# copy_built FILE RUN_PATH [PATCHELF_OPTION]
copy_built() {
    install -D "$BUILD_DIR/$1" "$top/$PREBUILT/$1"
    patchelf --set-rpath "$2" "${@:3}" "$top/$PREBUILT/$1"
}

# The run paths are relative, so that the bundle can lie anywhere. gpu-check.sh links `toolkit` to that machine's.
add_prebuilt() {
    local architectures=${HEFT_CUDA_ARCHITECTURES:-$(setting HEFT_CUDA_ARCHITECTURES)} tests
    local bundled="\$ORIGIN/../$BUNDLED/lib" linked="\$ORIGIN/toolkit/lib64:\$ORIGIN/toolkit/lib"
    tests=$(setting HEFT_TESTS)
    [[ ${plugins[*]} != *cudasim* ]] || tests=ON
    install_packages patchelf
    build "heft ${plugins[*]}" -DHEFT_CUDA=ON "-DHEFT_CUDA_ARCHITECTURES=$architectures" "-DHEFT_TESTS=${tests:-OFF}"
    copy_built heft "$bundled" --force-rpath
    copy_built libheft-cuda.so "$linked:$(patchelf --print-rpath "$BUILD_DIR/libheft-cuda.so")"
    [[ ${plugins[*]} != *cudasim* ]] || copy_built libheft-cudasim.so "$bundled" --force-rpath
    echo "${architectures//;/ }" >"$top/$PREBUILT/ARCHITECTURES"
    contents="built for ${architectures:+sm_}${architectures:-every GPU}"
}

install_build_packages
install_packages git pkgconf libcmocka-dev

contents="source only"
if ((${#plugins[@]} > 0)) && find_toolkit >/dev/null; then
    add_prebuilt
fi

mkdir -p "$libraries"/{include,lib,pkgconfig} "$(dirname "$archive")"
git ls-files -z | tar -c --null -T - | tar -C "$top" -x
git describe --always --dirty >"$top/REVISION"
modules=$(git grep -hoP '^(need_module\(\S+|pkg_check_modules\(.* IMPORTED_TARGET) \K[^ )]+' -- '*CMakeLists.txt' cmake)
for module in $modules; do
    copy_module "$module"
done
sed -n 's/^need_library(//p' cmake/dependencies.cmake | while read -r _ library header _; do
    copy_library "$(cc --print-file-name="lib$library.so")"
    copy "/usr/include/$header" "$libraries/include/$header"
done
copy_pkg_config
glibc=$(oldest_glibc)
write_cmake_settings "$glibc"

tar -C "$stage" --owner=0 --group=0 -czf "$archive" heft-bundle
bytes=$(stat --format=%s "$archive")
echo "$archive: $(numfmt --to=iec-i --suffix=B "$bytes"), $contents, for $(uname -m) with glibc $glibc or later"
((bytes < MOST_BYTES)) || fail "That is over the limit of $((MOST_BYTES >> 20)) MiB."
