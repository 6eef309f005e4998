"""The chart in the docs."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.patches import Patch

from benchmarks.shapes import TITLES

Rates = dict[str, dict[str, float]]  # rows a CPU second, by shape and then by reader
_OURS, _OTHERS = ("#c4520f", "#f2b184"), ("#56616f", "#b9c0c9")  # in order, and shuffled


def draw(plain: Rates, shuffled: Rates, path: Path) -> None:
    """A reader that can't read a shape is left out."""
    figure = Figure(figsize=(13, 8.4), layout="constrained")
    figure.suptitle("JSON Lines read as dicts: thousand rows a CPU second")
    for axes, kind in zip(figure.subplots(2, 3).flat, plain, strict=True):
        names = sorted(plain[kind], key=plain[kind].get)
        for shade, rates in enumerate((plain[kind], shuffled[kind])):
            places = [number + 0.2 - 0.4 * shade for number in range(len(names))]
            colours = [(_OURS if name == "hf_reshard" else _OTHERS)[shade] for name in names]
            bars = axes.barh(places, [rates[name] / 1000 for name in names], 0.4, color=colours)
            axes.bar_label(bars, fmt="{:,.0f}", padding=3, fontsize=8)
        axes.set_yticks(range(len(names)), names)
        axes.set(title=TITLES[kind], xticks=[], xmargin=0.18, ymargin=0.02)
        axes.tick_params(length=0)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    labels = "in order", "shuffled, with a buffer of 10,000 rows"
    figure.legend(
        [Patch(color=colour) for colour in _OTHERS], labels, loc="outside lower center", ncols=2, frameon=False
    )
    figure.savefig(path, dpi=100)
