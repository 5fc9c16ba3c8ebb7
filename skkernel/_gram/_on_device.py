"""A Gram matrix whose entries and products come from a GPU."""

from functools import cached_property
from typing import Any

from skkernel._data import Array, Data
from skkernel._gram._base import Gram
from skkernel._gram._device_steps import require_portable
from skkernel._gram._device_tiles import DeviceTiles
from skkernel._gram._tiled import OnTiles
from skkernel._runtime._costs import DEVICE, TRANSFER
from skkernel._runtime._device import Device


def placed(gram: OnTiles, kernel: Any) -> Gram:
    """The Gram matrix of a kernel, on the GPU of its workers if they have one."""
    device = gram.workers.device
    if device is None:
        return gram
    require_portable(device.xp, kernel, gram.tiles.program)
    return OnDevice(gram, device)


class OnDevice(Gram):
    """The samples of `host` go to the GPU once. Arguments and results are NumPy arrays."""

    device: Device

    def __init__(self, host: OnTiles, device: Device) -> None:
        self.host, self.device, self.workers = host, device, host.workers
        self.dtype, self.rounding = host.dtype, host.rounding
        self.cost = host.cost / DEVICE + TRANSFER

    def __len__(self) -> int:
        return len(self.host)

    def _diagonal(self) -> Array:
        return self.host.diagonal

    @cached_property
    def _tiles(self) -> DeviceTiles:
        return DeviceTiles(self.device, self.host.tiles)

    def between(self, rows: Array, columns: Any, out: Any = None, places: Any = None) -> Array:
        if places is not None:
            out[places] = self.between(rows, columns)
            return out
        with self.device.use():
            shape = len(rows), len(self if columns is None else columns)
            out = self.device.empty_on_host(shape, self.dtype) if out is None else out
            self._tiles.fill(rows, columns, out)
        return out

    def dot(self, columns: Array, coef: Data, rows: Array | None = None) -> Array:
        with self.device.use() as xp:
            return xp.asnumpy(self._tiles.sums(coef, columns, rows))

    def behind(self) -> tuple[Any, None]:
        return self.host.behind()

    def single(self) -> Gram:
        return self._single or self

    @cached_property
    def _single(self) -> Gram | None:
        host: Any = self.host.single()
        return None if host is self.host else OnDevice(host, self.device)
