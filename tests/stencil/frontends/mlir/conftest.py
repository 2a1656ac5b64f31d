import re
import warnings
from pathlib import Path

import numpy as np
import pytest

import mpiwse as mw
from mpiwse.stencil.frontends.mlir import load_mlir


class Mlir:
    """Writes MLIR text to a file, and runs or just loads it."""

    def __init__(self, folder):
        self.path = folder / "a kernel.mlir"
        self.notices = []
        self._random = np.random.default_rng(7)

    @staticmethod
    def sample(name):
        return (Path(__file__).parent / "samples" / f"{name}.mlir").read_text(encoding="utf-8")

    def arrays(self, names, shape, dtype=np.float32):
        return {name: self._random.uniform(1, 2, shape).astype(dtype) for name in names.split()}

    def write(self, text):
        self.path.write_bytes(text.encode() if isinstance(text, str) else text)
        return self.path

    def run(self, text, fields, engine="numpy", **options):
        fields = {name: array.copy() for name, array in fields.items()}
        return mw.run(self.write(text), fields=fields, engine=engine, verify=True, **options)

    def check(self, text, fields, expected, **options):
        """The run must give `expected`, and leave every other field as it was."""
        result = self.run(text, fields, **options)
        for name, array in {**fields, **expected}.items():
            np.testing.assert_allclose(result.fields[name], array, rtol=1e-5, atol=1e-6, err_msg=name)
        return result

    def load(self, text, entry=None, steps=None, parameters=None):
        path, notify = self.write(text), self.notices.append
        return load_mlir(path, entry=entry, steps=steps, parameters=parameters or {}, notify=notify)

    def scratch(self, text, **options):
        return [name for name, field in self.load(text, **options).fields.items() if field.scratch]

    def refusal(self, text, **options):
        """The line and the rest of the message."""
        with pytest.raises(mw.InputError) as caught:
            mw.run(self.write(text), engine="numpy", **options)
        match = re.fullmatch(rf"{re.escape(str(self.path))}:(\d+):(?:\d+:)? (.*)", str(caught.value), re.DOTALL)
        assert match, caught.value
        return int(match[1]), match[2]

    def refuses(self, text, words, **options):
        """The message must hold `words`, and name the line that is marked `// here`."""
        line, message = self.refusal(text, **options)
        assert words in message
        assert "// here" in text.split("\n")[line - 1], (line, message)


@pytest.fixture
def mlir(tmp_path):
    with warnings.catch_warnings():
        # A run also gives its notices as warnings. Tests look at `result.notices`.
        warnings.filterwarnings("ignore", "mpiwse: ")
        yield Mlir(tmp_path)
