#!/usr/bin/env bash
# Installs mpiwse and runs a verified stencil on two ranks. Arguments go to `mpiwse run`, in place of the demo's.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"
install_project

[ $# -gt 0 ] || set -- acoustic --size small --steps 48 --ranks 2 --verify
echo "\$ mpiwse run $*" >&2
mpiwse run "$@"
printf '\nFor more, run: source %q && mpiwse list\n' "$venv/bin/activate" >&2
