"""The program in `program/`, as the tests compile it."""

from pathlib import Path

PROGRAM = Path(__file__).parent / "program"
FLAGS = ["--fabric-dims=10,4", "--fabric-offsets=4,1", "--params=width:3,height:2", "--memcpy", "--channels", "1"]
# What its run.py prints.
PRINTED = "[10 12 14 11 13 15] [5 0 0 0]\n"
