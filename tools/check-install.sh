#!/usr/bin/env bash
# Proves both ways of getting heft. It clones the last commit by its git URL, builds it, and installs its .deb in
# a bare system of this machine's release. Each of the two then trains, answers and exports from another folder,
# and the example is built against the installed files. It needs Debian or Ubuntu, and root's rights.
#     tools/check-install.sh [CMAKE_OPTION...]
# HEFT_CHECK_MODEL names another chat model on the Hub, and HEFT_CHECK_OPTIONS replaces the training options.
# The bare system is kept in ~/.cache/heft for the next time, and only a copy of it is changed.
set -euo pipefail
shopt -s inherit_errexit
# shellcheck source=tools/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"
# shellcheck disable=SC1091
source /etc/os-release

MODEL=${HEFT_CHECK_MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}
read -ra OPTIONS <<<"${HEFT_CHECK_OPTIONS:---epochs 6 --lr 1e-3}"
QUESTION="Could you explain what heft is?"
CACHE=${XDG_CACHE_HOME:-$HOME/.cache}
HUB=${HF_HUB_CACHE:-${HF_HOME:-$CACHE/huggingface}/hub}
BARE=$CACHE/heft/bare-$VERSION_CODENAME
EXAMPLES=/usr/share/doc/heft/examples

# Runs a command in /srv of the copy, where the models that the clone's heft fetched are in /mnt. The mounts end
# with it.
inside() {
    # shellcheck disable=SC2016 # the inner shell expands them
    local enter='mount --bind -o ro "$2" "$1/mnt" && mount -t proc proc "$1/proc" &&
        exec chroot "$1" env -i -C /srv PATH=/usr/sbin:/usr/bin:/sbin:/bin "${@:3}"'
    as_root unshare --mount bash -c "$enter" bash "$work/system" "$HUB" HF_HUB_CACHE=/mnt HF_HUB_OFFLINE=1 \
        DEBIAN_FRONTEND=noninteractive OMP_WAIT_POLICY=passive "$@"
}

apt_inside() {
    inside apt-get -qq -y -o Dpkg::Use-Pty=0 "$@" >/dev/null
}

install_inside() {
    apt_inside install --no-install-recommends "$@"
}

# run_job DATA COMMAND..., where the command runs heft
run_job() {
    local heft=("${@:2}")
    "${heft[@]}" train --model "$MODEL" --data "$1" --out tuned --method lora "${same[@]}" "${OPTIONS[@]}"
    "${heft[@]}" generate --model tuned --prompt "$QUESTION" --max-tokens 48 "${same[@]}"
    "${heft[@]}" export --model tuned --format gguf --out tuned.gguf
}

build_clone() {
    heading "Cloning file://$PWD"
    git clone --quiet "file://$PWD" "$work/clone"
    (
        cd "$work/clone"
        BUILD_DIR=build build all -DHEFT_TESTS=OFF "$@"
        cd build && cpack
    )
}

install_deb() {
    heading "Installing the .deb in a copy of $BARE"
    as_root cp -a "$BARE" "$work/system"
    as_root cp "$work"/clone/build/heft_*.deb "$work/system/srv/heft.deb"
    apt_inside update
    install_inside ./heft.deb
    if inside dpkg --get-selections | grep -E 'mpi|cuda|cublas|openblas0-(pthread|serial)'; then
        fail "The .deb should not have brought those"
    fi
}

check_example() {
    heading "The example, built against the installed files"
    install_inside gcc libc6-dev make cmake pkgconf
    inside cmake -S $EXAMPLES -B example --log-level=WARNING
    inside cmake --build example
    inside sh -c "cc $EXAMPLES/train.c \$(pkg-config --cflags --libs heft) -o train"
    local program
    for program in example/train ./train; do
        inside $program model "$MODEL" data $EXAMPLES/about-heft.jsonl out by-example overwrite true steps 2
    done
}

install_build_packages
install_packages git file
components=main
[[ $ID != ubuntu ]] || components+=,universe
make_bare_system "$BARE" "$VERSION_CODENAME" --components=$components
work=$(mktemp -d)
trap 'as_root rm -rf "$work"' EXIT
same=(--device cpu --threads "$(nproc)") # so that the two results can be compared
build_clone "$@"

heading "The job, with the clone's heft"
mkdir -p "$work/elsewhere" "$HUB"
run_job ../clone/examples/about-heft.jsonl env -C "$work/elsewhere" ../clone/build/heft

install_deb
heading "The job, with the installed heft"
run_job $EXAMPLES/about-heft.jsonl inside heft
for file in tuned/adapter_model.safetensors tuned.gguf; do
    as_root cmp "$work/elsewhere/$file" "$work/system/srv/$file"
done

check_example
apt_inside purge heft
left=$(inside find /usr -name '*heft*')
[[ -z $left ]] || fail "Removing the package left these: $left"
heading "The clone and the package both work, and give the same bytes"
