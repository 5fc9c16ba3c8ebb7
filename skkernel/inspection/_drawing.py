"""What the displays share: matplotlib on demand, and users' text kept as text."""

import textwrap
from collections.abc import Sequence
from typing import Any

# Properties of a text in which "$" and "_" mean nothing.
PLAIN = {"parse_math": False, "usetex": False}
# Characters in one line of a name, and in a row of names that fits under a heat map.
LINE, ROW = 28, 50


def pyplot() -> Any:
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(
            "Plotting needs matplotlib, which is skkernel's optional extra 'plot'. In a clone of"
            ' skkernel, run: pip install ".[plot]"'
        ) from error
    return pyplot


def axes(ax: Any) -> Any:
    """The given axes, or those of a new figure."""
    return pyplot().subplots(layout="constrained")[1] if ax is None else ax


def legend(ax: Any, entries: Sequence[tuple[Any, str]], **options: Any) -> Any:
    """A legend of (artist, label) pairs. matplotlib would drop a label that starts with "_"."""
    box = ax.legend([artist for artist, _ in entries], ["-"] * len(entries), **options)
    for text, (_, label) in zip(box.get_texts(), entries, strict=True):
        text.set(text=label, **PLAIN)
    return box


def label_cells(axis: Any, positions: Any, labels: Sequence[str]) -> None:
    """Name the rows or columns of a heat map, slanting names that would run into each other."""
    labels = [textwrap.fill(label, LINE) for label in labels]
    crowded = axis.axis_name == "x" and len(labels) * max(map(len, labels)) > ROW
    slant = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    axis.set_ticks(positions, labels, **PLAIN, **slant)
    axis.set_tick_params(length=0)
