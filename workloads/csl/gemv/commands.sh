#!/usr/bin/env bash
# Compiles into ./out and runs. Any arguments go to run.py.
set -e
: "${ARCH:=wse3}" "${WIDTH:=4}" "${HEIGHT:=3}" "${ROWS_PER_PE:=8}" "${COLUMNS_PER_PE:=6}"
here=$(dirname "$0")

cslc "$here/layout.csl" --arch="$ARCH" --fabric-dims=$((WIDTH + 7)),$((HEIGHT + 2)) --fabric-offsets=4,1 \
  --params="width:$WIDTH,height:$HEIGHT,rows:$ROWS_PER_PE,columns:$COLUMNS_PER_PE" --memcpy --channels=1 -o out
cs_python "$here/run.py" --name out "$@"
