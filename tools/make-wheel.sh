#!/usr/bin/env bash
# Builds the wheel of heft-train, with the CUDA plug-in, and has auditwheel put the system's libraries in it.
#     tools/make-wheel.sh [--here] [FOLDER]
# The wheel goes to FOLDER (default: dist). It needs a glibc as new as the one that built it, so the script builds in a
# bare Debian 11 (glibc 2.31), which it keeps in ~/.cache/heft. That takes root's rights. --here builds on this Debian
# or Ubuntu instead, as in a container. Either way it needs a CUDA 13 toolkit.
# HEFT_BUILD_DIR names a build folder to bring up to date and reuse (default: build-wheel).
# HEFT_CUDA_ARCHITECTURES, such as "86;89", narrows the plug-in; without it, that is built for every GPU.
set -euo pipefail
shopt -s inherit_errexit
here=
[[ ${1:-} != --here ]] || { here=yes && shift; }
if (($# > 1)) || [[ ${1:-} == -* ]]; then
    sed -n '2,/^set /s/^# \?//p' "${BASH_SOURCE[0]}" >&2
    exit 2
fi
dist=$(realpath -m "${1:-$(dirname "${BASH_SOURCE[0]}")/../dist}")
HEFT_BUILD_DIR=${HEFT_BUILD_DIR:-build-wheel}
# shellcheck source=tools/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

RELEASE=bullseye
MOST_BYTES=$((100 * 1000 * 1000)) # what PyPI takes

# The bundled libraries get no updates from the user's system, so they start with all that Debian has.
build_in_old_system() {
    local root=${XDG_CACHE_HOME:-$HOME/.cache}/heft/wheel-$RELEASE passed
    make_bare_system "$root" $RELEASE
    echo "deb http://deb.debian.org/debian-security $RELEASE-security main" |
        as_root tee "$root/etc/apt/sources.list.d/security.list" >/dev/null
    in_system "$root" -- DEBIAN_FRONTEND=noninteractive sh -c 'apt-get -qq update && apt-get -qq upgrade' >/dev/null
    mapfile -t passed < <(env | grep -iE '^(HEFT_CUDA_ARCHITECTURES|PIP_INDEX_URL|(https?|no)_proxy)=')
    in_system "$root" "$PWD:/heft:ro" "$build:/build" "$dist:/dist" "$toolkit:/usr/local/cuda:ro" \
        /etc/ssl/certs/ca-certificates.crt:/run/authorities.crt:ro -- \
        PIP_CERT=/run/authorities.crt HEFT_BUILD_DIR=/build "${passed[@]}" /heft/tools/make-wheel.sh --here /dist
}

# Some mirrors have the update of stb's library, but not that of its headers. The release's own headers serve as well.
install_first_stb_headers() {
    (cd "$work" && apt-get -qq download libstb-dev/$RELEASE)
    dpkg-deb --raw-extract "$work"/libstb-dev_*.deb "$work/stb"
    sed -i 's/libstb0 (= /libstb0 (>= /' "$work/stb/DEBIAN/control"
    dpkg-deb --build "$work/stb" "$work/stb.deb"
    install_packages libstb0
    as_root dpkg --install "$work/stb.deb"
    as_root apt-mark hold libstb-dev
}

install_tools() {
    # heft links to Nettle, and this libcurl adds only GnuTLS to that. A bundled OpenSSL would read the user's
    # openssl.cnf, which is for another version.
    pkg-config --exists libcurl 2>/dev/null || install_packages pkg-config libcurl4-gnutls-dev
    install_packages libstb-dev || install_first_stb_headers
    install_build_packages
    install_packages python3-venv
    [[ -x $build/tools/bin/pip ]] || python3 -m venv "$build/tools"
    PATH=$build/tools/bin:$PATH
    pip install --quiet --upgrade pip scikit-build-core cmake ninja auditwheel patchelf wheel
}

# add_licences FOLDER, of an unpacked wheel. auditwheel adds a hash to the name of each library that it copies.
add_licences() {
    local licences path name eula
    licences=$(echo "$1"/*.dist-info)/licenses/bundled
    for path in $(ldd "$build/cmake/heft" | awk '$2 == "=>" { print $3 }'); do
        name=$(basename "$(realpath "$path")")
        ! compgen -G "$1/*.libs/${name%%.*}-*" >/dev/null || copy_licence "$path" "$licences"
    done
    eula=$(find "$toolkit/" -maxdepth 4 \( -name EULA.txt -o -ipath '*cuda?runtime*/License.txt' \) -print -quit)
    [[ $eula ]] || fail "$toolkit has no EULA.txt, which the wheel needs for the CUDA runtime in the plug-in"
    install -m 644 "$eula" "$licences/cuda-runtime"
}

# It has no MPI plug-in, which would have to match the user's MPI, and no OpenBLAS, which only processors without AVX2
# open.
build_here() {
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    install_tools
    heading "Building in $build"
    pip wheel . --verbose --no-deps --no-build-isolation --wheel-dir "$work/plain" -C build-dir="$build/cmake" \
        -C cmake.define.HEFT_MPI=OFF -C cmake.define.CUDAToolkit_ROOT="$toolkit"
    heading "Adding the libraries and their licences"
    auditwheel repair "$work"/plain/*.whl --exclude 'libcublasLt.so.*' --wheel-dir "$work/repaired"
    wheel unpack "$work"/repaired/*.whl --dest "$work/unpacked"
    local top wheel bytes
    top=$(echo "$work"/unpacked/*)
    [[ -e $top/heft/native/libheft-cuda.so ]] || fail "The CUDA plug-in was not built; see CMake's warning above"
    add_licences "$top"
    wheel pack "$top" --dest-dir "$work"
    wheel=$(echo "$work"/*.whl)
    bytes=$(stat --format=%s "$wheel")
    ((bytes < MOST_BYTES)) || fail "The wheel has $bytes bytes, which is over the limit of $MOST_BYTES"
    cp "$wheel" "$dist"
    heading "${wheel##*/}: $(numfmt --to=si --suffix=B "$bytes"), for ${HEFT_CUDA_ARCHITECTURES:-every GPU}"
}

if ! toolkit=$(find_toolkit) || [[ $("$toolkit/bin/nvcc" --version) != *"release 13."* ]]; then
    fail "The wheel needs a CUDA 13 toolkit, as its [cuda] extra brings that version; install one, or set CUDA_HOME"
fi
build=$(realpath -m "$BUILD_DIR")
mkdir -p "$build" "$dist"
if [[ $here ]]; then
    build_here
else
    build_in_old_system
fi
