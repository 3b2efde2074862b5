#!/usr/bin/env bash
# Builds heft for the GPU here, checks it on that GPU, and writes a results file and a log. See --help.
set -euo pipefail
caller=$PWD
# shellcheck source=tools/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

if [[ " $* " != *" --help "* ]]; then
    steps=(install_build_packages "install_packages python3")
    [[ " $* " != *" --simulator "* ]] || steps+=(install_test_packages)
    # In the foreground sudo can ask for a password, and a slow apt is left to finish rather than killed.
    timeout --foreground 100 bash -euo pipefail -c "source tools/setup.sh$(printf '; %s' "${steps[@]}")" ||
        echo "Going on without the packages that are missing." >&2
fi
if toolkit=$(find_toolkit); then
    PATH=$toolkit/bin:$PATH
    [[ ! -w $PREBUILT ]] || ln -sfn "$toolkit" "$PREBUILT/toolkit" # which is on the plug-in's run path
fi
tools=$PWD/tools
cd "$caller"
PYTHONPATH=$tools/bench${PYTHONPATH:+:$PYTHONPATH} exec python3 -B "$tools/gpu-check/gpu_check.py" --spent "$SECONDS" "$@"
