#!/usr/bin/env bash
# Installs mpiwse and runs its tests. Arguments go to pytest.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"
install_project test

cd "$root"
exec python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal "$@"
