#!/usr/bin/env bash
# Compiles into ./out and runs. Any arguments go to run.py.
set -e
: "${ARCH:=wse3}" "${WORKERS:=5}" "${BLOCK:=16}" "${ROUNDS:=3}"
here=$(dirname "$0")

cslc "$here/layout.csl" --arch="$ARCH" --fabric-dims=$((WORKERS + 8)),3 --fabric-offsets=4,1 \
  --params="workers:$WORKERS,block:$BLOCK,rounds:$ROUNDS" --memcpy --channels=1 -o out
cs_python "$here/run.py" --name out "$@"
