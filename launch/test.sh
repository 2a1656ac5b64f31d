#!/usr/bin/env bash
# Installs mpiwse and runs the quick set of its tests, or with --all every one. Arguments go to pytest.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"
install_project test

cd "$root"
# The tests start hundreds of processes. Each would otherwise compile the package again, and spin up BLAS's threads.
unset PYTHONDONTWRITEBYTECODE
export OPENBLAS_NUM_THREADS=1
exec python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal "$@"
