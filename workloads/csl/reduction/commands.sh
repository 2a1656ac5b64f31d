#!/usr/bin/env bash
# Compiles into ./out and runs. Any arguments go to run.py.
set -e
: "${ARCH:=wse3}" "${WIDTH:=5}" "${HEIGHT:=4}" "${LENGTH:=64}"
here=$(dirname "$0")

cslc "$here/layout.csl" --arch="$ARCH" --fabric-dims=$((WIDTH + 7)),$((HEIGHT + 2)) --fabric-offsets=4,1 \
  --params="width:$WIDTH,height:$HEIGHT,length:$LENGTH" --memcpy --channels=1 -o out
cs_python "$here/run.py" --name out "$@"
