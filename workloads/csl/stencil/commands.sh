#!/usr/bin/env bash
# Compiles into ./out and runs. Any arguments go to run.py.
set -e
: "${ARCH:=wse3}" "${WIDTH:=8}" "${HEIGHT:=6}" "${Z:=32}" "${STEPS:=4}"
here=$(dirname "$0")

cslc "$here/layout.csl" --arch="$ARCH" --fabric-dims=$((WIDTH + 7)),$((HEIGHT + 2)) --fabric-offsets=4,1 \
  --params="width:$WIDTH,height:$HEIGHT,z:$Z" --memcpy --channels=1 -o out
cs_python "$here/run.py" --name out --steps "$STEPS" "$@"
