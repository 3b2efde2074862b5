#!/usr/bin/env bash
# Proves both ways of installing heft with pip, each in a new virtual environment outside the checkout: make-wheel.sh's
# wheel in a bare Debian that has only Python, and the last commit by its git URL. Each runs the quickstart's job by the
# command and by the module. It needs Debian or Ubuntu, root's rights, and a machine without NVIDIA's driver.
#     tools/check-pip.sh [WHEEL [RELEASE]]
# Without WHEEL it tries only the git URL. RELEASE is Debian's name for the bare system (default: bullseye, the oldest
# that the wheel serves), which is kept in ~/.cache/heft; only a copy of it is changed.
# CMAKE_ARGS reaches the build from git, as in CMAKE_ARGS=-DHEFT_CUDA=OFF. HEFT_CHECK_EPOCHS shortens the job.
set -euo pipefail
shopt -s inherit_errexit
wheel=${1:+$(realpath "$1")}
release=${2:-bullseye}
# shellcheck source=tools/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

MODEL=HuggingFaceTB/SmolLM2-135M-Instruct
QUESTION="Could you explain what heft is?"
EPOCHS=${HEFT_CHECK_EPOCHS:-6}
BARE=${XDG_CACHE_HOME:-$HOME/.cache}/heft/bare-$release
DEBIAN_AUTHORITIES=/etc/ssl/certs/ca-certificates.crt
FEDORA_AUTHORITIES=/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem

# Each of these two runs a command in a folder that has the examples and `venv`.
outside() {
    env -C "$work/git" PATH="$work/git/venv/bin:$PATH" "$@"
}

inside() {
    in_system "$work/system" "$work/wheel:/srv" "$PWD:/mnt:ro" -- "${passed[@]}" DEBIAN_FRONTEND=noninteractive \
        PIP_CERT=$FEDORA_AUTHORITIES env -C /srv PATH=/srv/venv/bin:/usr/sbin:/usr/bin:/sbin:/bin "$@"
}

# expect PATTERN COMMAND..., which may fail
expect() {
    local printed
    printed=$("${@:2}" 2>&1) || true
    grep -E -- "$1" <<<"$printed" || fail "Expected \"$1\" from ${*:2}, which printed: $printed"
}

# run_job inside|outside
run_job() {
    heading "The job, by the command"
    "$1" heft train --model $MODEL --data about-heft.jsonl --out by-command --epochs "$EPOCHS" --lr 1e-3
    heading "The job, by the module"
    "$1" python train.py about-heft.jsonl by-module epochs="$EPOCHS" | sed '3,${/^step/d}'
    "$1" cmp by-{command,module}/adapter_model.safetensors
    "$1" heft generate --model by-module --prompt "$QUESTION" --max-tokens 48
}

# It keeps its certificate authorities where Fedora does, and the bundled libcurl must find them there.
make_system() {
    make_bare_system "$BARE" "$release"
    as_root cp -a "$BARE" "$work/system"
    inside sh -c 'apt-get -qq update && apt-get -qq install --no-install-recommends python3-venv' >/dev/null
    as_root rm -rf "$work/system/etc/ssl/certs"
    as_root install -D -m 644 $DEBIAN_AUTHORITIES "$work/system$FEDORA_AUTHORITIES"
    if inside dpkg --get-selections | grep -E '^(gcc\s|libgomp|libcurl|libjansson|libopenblas|libsnappy|libyaml)'; then
        fail "$BARE is not bare"
    fi
    inside python3 -m venv venv
}

# heft opens its plug-in only once it has found a driver, unless HEFT_CUDA_PLUGIN names it.
check_cuda_extra() {
    local plugin folders
    plugin=$(inside find /srv/venv/lib -name libheft-cuda.so)
    heading "The plug-in, without [cuda]"
    expect 'libcublasLt' inside HEFT_CUDA_PLUGIN="$plugin" heft devices
    heading "The plug-in, with [cuda]"
    inside pip install --quiet --no-cache-dir "./${wheel##*/}[cuda]"
    expect 'none, because there is no NVIDIA driver$' inside heft devices
    expect 'none, because no NVIDIA driver is installed$' inside HEFT_CUDA_PLUGIN="$plugin" heft devices
    # NCCL is opened only for several GPUs, from the plug-in's run path.
    folders=$(readelf --dynamic "$work/wheel${plugin#/srv}" | sed -n 's/.*PATH).*\[\(.*\)\]/\1/p')
    inside LD_LIBRARY_PATH="${folders//\$ORIGIN/${plugin%/*}}" python -c 'import ctypes; ctypes.CDLL("libnccl.so.2")'
}

check_wheel() {
    heading "Installing ${wheel##*/} in a copy of $BARE"
    cp -r examples "$work/wheel"
    cp "$wheel" "$work/wheel"
    make_system
    heading "From source, this system is told what to install"
    expect 'apt-get install' inside pip install /mnt
    inside pip install --quiet --no-index "./${wheel##*/}"
    run_job inside
    expect '"measured": [1-9]' inside heft measure --model tiny --methods lora --json # which starts the program again
    check_cuda_extra
}

check_git() {
    heading "Installing git+file://$PWD"
    install_build_packages
    install_packages git python3-venv
    cp -r examples "$work/git"
    outside python3 -m venv venv
    outside pip install --quiet --no-cache-dir "git+file://$PWD"
    run_job outside
}

mapfile -t passed < <(env | grep -iE '^(HF_(ENDPOINT|HUB_.*TIMEOUT)|OMP_.*|PIP_INDEX_URL|(https?|no)_proxy)=')
work=$(mktemp -d)
trap 'as_root rm -rf "$work"' EXIT
[[ -z $wheel ]] || check_wheel
check_git
heading "pip's installs work, and the command and the module give the same bytes"
