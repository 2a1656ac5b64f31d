"""The host's view of a tensor."""

from collections.abc import Callable
from typing import Any, NamedTuple

from mpiwse.commands.allocator import Allocation
from mpiwse.commands.errors import BadCall, KomorebiError
from mpiwse.commands.formats import Array, Paging, numbers
from mpiwse.commands.session_state import SessionState


class TensorFacts(NamedTuple):
    """What is left of a tensor that a kernel uses from the script around it."""

    name: str
    address: int
    shape: tuple[int, ...]
    dtype: str
    layout: str
    pages: int
    page_bytes: int
    in_dram: bool


def not_a_tensor(value: Any) -> BadCall:
    return BadCall(f"{value!r:.100} is not a tensor of this session, or it has been freed.")


class Tensor:
    def __init__(self, session: SessionState, allocation: Allocation, on_free: Callable[[str], object]) -> None:
        self._session, self._allocation, self._on_free, paging = session, allocation, on_free, allocation.paging
        self.name, self.address, self.in_dram = allocation.name, allocation.address, allocation.in_dram
        self.shape, self.dtype, self.layout = paging.shape, paging.dtype, paging.layout
        self.pages, self.page_bytes = paging.pages, paging.page_bytes

    def read(self) -> Array:
        """With its padding, and bfloat16 as float32."""
        self._require_no_run("session.read")
        return self._session.values(self._live())

    def write(self, data: Any) -> None:
        self._require_no_run("session.write")
        values, paging = numbers(data, "a tensor's data"), self._allocation.paging
        if Paging.checked(values.shape, self.dtype, self.layout, paging.shard_grid) != paging:
            raise BadCall(f"tensor {self.name!r} has the shape {self.shape}, not {values.shape}.")
        self._session.device.put(self._live().address, paging.to_pages(values))

    def free(self) -> None:
        self._session.free(self._live())
        self._on_free(self._allocation.name)

    def accessor_args(self) -> list[int]:
        """For the `compile_args` of a C++ kernel. A Python kernel needs only the address."""
        return [int(self.in_dram), self.page_bytes]

    tensor_args = accessor_args

    def __repr__(self) -> str:
        memory = "DRAM" if self.in_dram else "L1"
        return f"<Tensor {self.name!r} {self.dtype}{list(self.shape)} in {memory} at {self.address:#x}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return TensorFacts, tuple(getattr(self, name) for name in TensorFacts._fields)

    def _live(self) -> Allocation:
        if self._session.allocations.get(self._allocation.name) is not self._allocation:
            raise not_a_tensor(self)
        return self._allocation

    def _require_no_run(self, instead: str) -> None:
        if self._session.loaded:
            raise KomorebiError(f"a run is loaded. Call run.stop() first, or use {instead}, which moves raw pages.")
