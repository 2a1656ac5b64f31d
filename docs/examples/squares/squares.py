"""Forty cores square 200 tiles, with C++ kernels. Run it with `mpiwse exec`."""

from pathlib import Path

import komorebi as km
import numpy as np

numbers = np.random.default_rng(0).integers(-15, 16, (200, 32, 32))

with km.Session() as session:
    source = session.tensor(numbers, "bfloat16", "tile")
    target = session.empty(numbers.shape, "bfloat16", "tile")
    program = km.Program(
        "squares",
        kernels=Path(__file__).parent / "kernels",
        buffers=[km.Buffer(index, "bfloat16", source.page_bytes, pages=2) for index in (0, 16)],
        compile_args={"reader": source.tensor_args(), "writer": target.tensor_args()},
    )
    run = session.load(program)
    event = run.wait(run.submit(1, group=(40, 40), args=[source.address, target.address, source.pages]))
    run.stop()
    assert np.array_equal(target.read(), numbers**2)
    print(f"{source.pages} tiles in {event.microseconds:.1f} modelled microseconds")
