# shellcheck shell=bash
# What the scripts share: installing packages and building. Sourcing it moves to the repository's root.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
BUILD_DIR=${HEFT_BUILD_DIR:-build}
BUNDLED=bundled-libraries # a folder that exists only in what make-bundle.sh makes
# shellcheck disable=SC2034
PREBUILT=prebuilt # another, with the program and the plug-in
# What a bundle leaves to the machine that it runs on, since they must match its loader and its compiler.
# shellcheck disable=SC2034
SYSTEM_LIBRARIES='^(ld-linux.*|lib(c|m|dl|rt|pthread|resolv|gcc_s|gomp|stdc\+\+))\.so'
PATH=$PATH:/usr/lib/wsl/lib:/usr/local/nvidia/bin # where WSL2 and containers keep nvidia-smi

heading() {
    printf '\n== %s\n' "$*"
}

fail() {
    echo "$*" >&2
    exit 1
}

is_installed() {
    [[ $(dpkg-query --show --showformat='${db:Status-Status}\n' "$1" 2>/dev/null) =~ (^|$'\n')installed ]]
}

as_root() {
    if ((EUID == 0)); then
        "$@"
    elif command -v sudo >/dev/null; then
        sudo "$@"
    else
        echo "There is no sudo here. Run this as root, then try again: $*" >&2
        return 1
    fi
}

# Installs those of the named Debian packages that are missing.
install_packages() {
    [[ ! -d $BUNDLED ]] || return 0
    if ! command -v apt-get >/dev/null; then
        echo "This is not Debian or Ubuntu. Going on as if it had its equivalents of: $*" >&2
        return
    fi
    local package missing=()
    for package in "$@"; do
        is_installed "$package" || missing+=("$package")
    done
    ((${#missing[@]} > 0)) || return 0
    heading "Installing ${missing[*]}"
    as_root apt-get update -qq || echo "Going on with the package lists as they are." >&2
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}"
}

install_build_packages() {
    local packages=(build-essential cmake pkg-config ca-certificates libyaml-dev
        libopenblas-openmp-dev libjansson-dev libpcre2-dev libutf8proc-dev zlib1g-dev)
    packages+=(libexif-dev libwebp-dev libcsv-dev nettle-dev libsnappy-dev libzstd-dev)
    pkg-config --exists stb 2>/dev/null || packages+=(libstb-dev) # make-wheel.sh brings its own
    # Any flavour of libcurl will do, and installing one removes the others.
    pkg-config --exists libcurl 2>/dev/null || packages+=(libcurl4-openssl-dev)
    install_packages "${packages[@]}"
}

install_test_packages() {
    install_packages libcmocka-dev python3 time libopenmpi-dev openmpi-bin iproute2 groff-base
}

# make_bare_system FOLDER RELEASE [DEBOOTSTRAP_OPTION...], unless an earlier call finished it.
make_bare_system() {
    local finished=$1/.heft-bare-debian
    [[ ! -e $finished ]] || return 0
    [[ ! -e $1 ]] || fail "$1 exists, and is not a finished bare system; remove it, or use another folder"
    install_packages debootstrap
    heading "Installing a bare system ($2) in $1"
    mkdir -p "$1"
    as_root debootstrap --variant=minbase "${@:3}" "$2" "$1" >/dev/null
    as_root touch "$finished"
}

# in_system FOLDER [OUTER:INNER[:ro]]... -- [VARIABLE=VALUE]... COMMAND...
# Runs a command in a bare system, with only those variables, and with this machine's network and the folders or files
# OUTER mounted at INNER. The mounts end with it.
in_system() {
    # shellcheck disable=SC2016 # the inner shell expands them
    local enter='root=$1
        while shift && [[ $1 != -- ]]; do
            IFS=: read -r outer inner mode <<<"$1"
            [[ -e $root$inner ]] || if [[ -d $outer ]]; then mkdir -p "$root$inner"; else touch "$root$inner"; fi
            mount --bind -o "${mode:-rw}" "$outer" "$root$inner"
        done
        mount --rbind /dev "$root/dev"
        mount -t proc proc "$root/proc"
        exec chroot "$root" env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/root "${@:2}"'
    as_root unshare --mount bash -ec "$enter" bash "$1" /etc/{hosts:/etc/hosts,resolv.conf:/etc/resolv.conf}:ro "${@:2}"
}

# Prints the package that holds a file. dpkg may know it by its path from before /lib moved into /usr.
package_of() {
    local path
    path=$(realpath "$1")
    { dpkg-query --search "$path" 2>/dev/null || dpkg-query --search "${path#/usr}"; } | sed -n '1s/[:,].*//p'
}

# copy_licence FILE FOLDER: that of the file's package, whose source it lists in FOLDER/PACKAGES.
copy_licence() {
    local package
    package=$(package_of "$1")
    install -D -m 644 "/usr/share/doc/$package/copyright" "$2/$package"
    [[ -d $2/common-licenses ]] || cp -rL /usr/share/common-licenses "$2" # which those refer to
    dpkg-query --show --showformat='${Package} ${Version}, from source ${source:Package} ${source:Version}\n' \
        "$package" >>"$2/PACKAGES"
    sort -u -o "$2/PACKAGES" "$2/PACKAGES"
}

# Prints the compute capability of each kind of NVIDIA GPU here, such as 86, oldest first.
gpu_architectures() {
    { nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null || true; } |
        sed -n 's/^\([0-9]\+\)\.\([0-9]\)$/\1\2/p' | sort -nu
}

# Prints the folder of a CUDA toolkit that is new enough. NVIDIA's packages leave theirs off the PATH.
find_toolkit() {
    local nvcc
    for nvcc in "${CUDA_HOME:+$CUDA_HOME/bin/nvcc}" "$(command -v nvcc)" /usr/local/cuda/bin/nvcc; do
        if [[ -x $nvcc && $("$nvcc" --version) =~ release\ ([0-9]+) ]] && ((BASH_REMATCH[1] >= 12)); then
            dirname "$(dirname "$(realpath "$nvcc")")"
            return
        fi
    done
    return 1
}

# Prints CMake's options for the CUDA plug-in, one a line: it is built for the GPUs here, and no others.
# HEFT_CUDA_ARCHITECTURES, such as "86;89", stands in for looking.
cuda_options() {
    local gpus=${HEFT_CUDA_ARCHITECTURES:-$(gpu_architectures | paste -sd';')} toolkit
    if toolkit=$(find_toolkit); then
        echo "-DCUDAToolkit_ROOT=$toolkit"
    fi
    if [[ $gpus && $toolkit ]]; then
        printf '%s\n' -DHEFT_CUDA=ON "-DHEFT_CUDA_ARCHITECTURES=$gpus"
    else
        echo -DHEFT_CUDA=OFF
    fi
}

# heft knows which commands add the toolkit to this system.
explain_missing_toolkit() {
    if [[ $(gpu_architectures) ]] && ! find_toolkit >/dev/null; then
        heading "There is a GPU, but no CUDA toolkit (12 or later), so heft was built for the CPU only"
        "$BUILD_DIR/heft" devices
    fi
}

# build "TARGET..." [CMAKE_OPTION...]
build() {
    local options targets
    read -ra targets <<<"$1"
    mapfile -t options < <(cuda_options)
    [[ ! -d $BUNDLED ]] || options+=(-C "$BUNDLED/settings.cmake")
    command -v make >/dev/null || options+=(-G Ninja)
    heading "Building in $BUILD_DIR"
    cmake -S . -B "$BUILD_DIR" --log-level=WARNING "${options[@]}" "${@:2}"
    cmake --build "$BUILD_DIR" --target "${targets[@]}" --parallel "$(nproc)"
    explain_missing_toolkit
}
