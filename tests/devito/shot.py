"""Two shots with a source, receivers and snapshots. Between them, it sends itself any signal that a file names."""

import hashlib
import os
import signal
import sys
from pathlib import Path

import numpy as np
from devito import ConditionalDimension, Eq, Grid, Operator, SparseTimeFunction, TimeFunction, configuration, solve

configuration["log-level"] = "ERROR"
STEPS = 120
grid = Grid((20, 18, 12), extent=(19.0, 17.0, 11.0))
u = TimeFunction(name="u", grid=grid, time_order=2, space_order=4)
snapshots = TimeFunction(name="s", grid=grid, save=3, time_dim=ConditionalDimension("ts", grid.time_dim, factor=50))
source = SparseTimeFunction(name="source", grid=grid, npoint=1, nt=STEPS, coordinates=[(10.3, 8.2, 5.9)])
source.data[:, 0] = np.arange(STEPS) % 7 - 3
places = np.linspace((1, 1, 1), (18, 16, 10), 7)
receivers = SparseTimeFunction(name="receivers", grid=grid, npoint=7, nt=STEPS, coordinates=places)
wave = Eq(u.forward, solve(u.dt2 - u.laplace, u.forward))
operator = Operator([wave, source.inject(u.forward, source), receivers.interpolate(u), Eq(snapshots, u)], opt="noop")
for shot in range(2):
    operator.apply(time_M=STEPS - 2, dt=0.3)
    print("shot", shot, *(hashlib.sha256(np.array(each.data)).hexdigest()[:8] for each in (u, receivers, snapshots)))
    if sys.argv[1:] and (once := Path(sys.argv[1])).exists():
        name = once.read_text()
        once.unlink()
        os.kill(os.getpid(), signal.Signals[name])
