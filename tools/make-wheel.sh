#!/usr/bin/env bash
# Builds the wheel of heft-train, with the CUDA plug-in, and has auditwheel put the system's libraries in it.
#     tools/make-wheel.sh [--here] [FOLDER]
# The wheel goes to FOLDER (default: dist). It needs a glibc as new as the one that built it, so the script builds in a
# bare Debian 11 (glibc 2.31), which it keeps in ~/.cache/heft. That takes root's rights. --here is for a container
# of Debian 11, and builds in it. Either way it needs a CUDA 13 toolkit.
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
STB_RELEASE=bookworm
MOST_BYTES=$((100 * 1000 * 1000)) # what PyPI takes

# Prints where the Debian at a root gets its packages.
mirror_of() {
    awk -v release=$RELEASE '$1 == "deb" && $3 == release { print $2; exit }' "$1/etc/apt/sources.list"
}

# The bundled libraries get no updates from the user's system, so they start with all that Debian has.
build_in_old_system() {
    local root=${XDG_CACHE_HOME:-$HOME/.cache}/heft/wheel-$RELEASE passed
    make_bare_system "$root" $RELEASE
    echo "deb $(mirror_of "$root")-security $RELEASE-security main" |
        as_root tee "$root/etc/apt/sources.list.d/security.list" >/dev/null
    in_system "$root" -- DEBIAN_FRONTEND=noninteractive sh -c 'apt-get -qq update && apt-get -qq upgrade' >/dev/null
    mapfile -t passed < <(env | grep -iE '^(HEFT_CUDA_ARCHITECTURES|PIP_INDEX_URL|(https?|no)_proxy)=')
    in_system "$root" "$PWD:/heft:ro" "$build:/build" "$dist:/dist" "$toolkit:/usr/local/cuda:ro" \
        /etc/ssl/certs/ca-certificates.crt:/run/authorities.crt:ro -- \
        PIP_CERT=/run/authorities.crt HEFT_BUILD_DIR=/build "${passed[@]}" /heft/tools/make-wheel.sh --here /dist
}

# Debian 11's stb_image fails on ordinary BMP files. It is one header, so that of a later release is compiled here.
build_stb() {
    local lists=(-o Dir::Etc::SourceList="$work/stb.list" -o Dir::Etc::SourceParts="$work/none"
        -o Dir::State::Lists="$work/lists" -o Dir::Cache="$work" -o APT::Sandbox::User=root)
    mkdir "$work"/{none,lists}
    echo "deb $(mirror_of /) $STB_RELEASE main" >"$work/stb.list"
    (cd "$work" && apt-get -qq "${lists[@]}" update && apt-get -qq "${lists[@]}" download libstb-dev)
    dpkg-deb --extract "$work"/libstb-dev_*.deb "$work/stb"
    mkdir -p "$stb"
    cp "$work"/stb/usr/{include/stb/stb_image.h,share/doc/libstb-dev/copyright} "$stb"
    cc -O2 -fPIC -DSTB_IMAGE_IMPLEMENTATION -xc -c "$stb/stb_image.h" -o "$work/stb.o"
    ar rcs "$stb/libstb.a" "$work/stb.o"
    printf '%s\n' "Name: stb" "Description: stb_image" "Version: 0" "Cflags: -I$stb" "Libs: -L$stb -lstb" >"$stb/stb.pc"
}

install_tools() {
    # heft links to Nettle, and this libcurl adds only GnuTLS to that. A bundled OpenSSL would read the user's
    # openssl.cnf, which is for another version.
    install_packages build-essential pkg-config libcurl4-gnutls-dev python3-venv
    stb=$build/stb
    [[ -e $stb/stb.pc ]] || build_stb
    export PKG_CONFIG_PATH=$stb
    install_build_packages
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
    install -m 644 "$stb/copyright" "$licences/stb"
    eula=$(find "$toolkit/" -maxdepth 4 \( -name EULA.txt -o -ipath '*cuda?runtime*/License.txt' \) -print -quit)
    [[ $eula ]] || fail "$toolkit has no EULA.txt, which the wheel needs for the CUDA runtime in the plug-in"
    install -m 644 "$eula" "$licences/cuda-runtime"
}

# It has no MPI plug-in, which would have to match the user's MPI, and no OpenBLAS, which only processors without AVX2
# open.
build_here() {
    grep -qx VERSION_CODENAME=$RELEASE /etc/os-release || fail "This is not Debian 11; leave --here out"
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
