#!/usr/bin/env bash
# Proves make-bundle.sh's bundle, in a bare Debian with no network and with the toolkit in an unusual place. The
# GPU check passes on the simulator with what came built; then, without that, the check builds heft and the real
# plug-in from source. It needs root's rights and a CUDA toolkit.
#     tools/check-bundle.sh [FOLDER [RELEASE]]
# The bare system is kept in FOLDER for the next time. RELEASE is Debian's name for it (default: stable).
set -euo pipefail
root=$(realpath -m "${1:-${XDG_CACHE_HOME:-$HOME/.cache}/heft/bare-debian}")
release=${2:-stable}
# shellcheck source=tools/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

TOOLKIT=/mnt # where neither the loader nor heft would look
BUNDLE="/tmp/any folder/heft-bundle"
export HEFT_CUDA_ARCHITECTURES=${HEFT_CUDA_ARCHITECTURES:-90}

# Runs a command in the bare system. Its mounts end with it, and its /tmp is the folder $work.
inside() {
    # shellcheck disable=SC2016 # the inner shell expands them
    local enter='mount --bind -o ro "$2" "$1$3" && mount --bind "$4" "$1/tmp" &&
        mount -t proc proc "$1/proc" && exec chroot "$1" env -i PATH=/usr/bin:/bin CUDA_HOME="$3" "${@:5}"'
    as_root unshare --mount --net bash -c "$enter" bash "$root" "$toolkit" $TOOLKIT "$work" "$@"
}

check_bareness() {
    local found
    found=$(inside dpkg --get-selections | cut -f 1 |
        grep -E 'pkg-?conf|openblas|utf8proc|cmocka|boost|(curl|jansson|pcre2).*-dev' || true)
    [[ -z $found ]] || fail "$root is not bare: it has $found"
}

# Even a bare system has libcurl for CMake, Jansson for the linker and PCRE2 for grep. heft must not use them.
check_libraries_are_bundled() {
    local strays
    strays=$(inside ldd "$@" | awk -v ours="/$BUNDLED/" '$2 == "=>" && !index($0, ours) { print $1 }' |
        { grep -Ev "$SYSTEM_LIBRARIES" || true; })
    [[ -z $strays ]] || fail "These were not taken from the bundle: $strays"
}

# check_folder FOLDER, of heft and its plug-ins
check_folder() {
    local loader
    check_libraries_are_bundled "$1/heft" "$1/libheft-cudasim.so"
    loader=$(inside readelf --program-headers "$1/heft" | sed -n 's/.*interpreter: \(.*\)]/\1/p')
    inside "$loader" --inhibit-cache --list "$1/libheft-cuda.so" >/dev/null ||
        fail "The plug-in in $1 does not find its libraries"
}

toolkit=$(find_toolkit) || fail "There is no CUDA toolkit (12 or later); install one, or set CUDA_HOME"
make_bare_system "$root" "$release" --include=g++,make,cmake,python3
work=$(mktemp -d)
trap 'as_root rm -rf "$work"' EXIT
check_bareness

heading "Making the bundle"
tools/make-bundle.sh --simulator "$work/bundle.tar.gz"
inside mkdir "${BUNDLE%/*}"
inside tar -C "${BUNDLE%/*}" -xf /tmp/bundle.tar.gz

heading "The default check, with what came built, on $(inside getconf GNU_LIBC_VERSION)"
began=$SECONDS
inside "$BUNDLE/tools/gpu-check.sh" --simulator
echo "It took $((SECONDS - began)) s."
inside test ! -e "$BUNDLE/build-gpu-check" || fail "The check built heft again"
check_folder "$BUNDLE/$PREBUILT"

heading "A part by its name, where what came built cannot run"
inside truncate --size 0 "$BUNDLE/$PREBUILT/libheft-cudasim.so"
inside "$BUNDLE/tools/gpu-check.sh" --simulator --only kernels --patience 3
inside HEFT_CUDA_ARCHITECTURES="$HEFT_CUDA_ARCHITECTURES" "$BUNDLE/tools/gpu-check.sh" --only build --patience 3
check_folder "$BUNDLE/build-gpu-check"
heading "The bundle works"
