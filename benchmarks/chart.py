"""The chart in the docs."""

from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.shapes import TITLES

_COLOURS = {"hf_reshard": "#d9651f", "bare orjson loop": "#d5d9de"}


def draw(rates: dict[str, dict[str, float]], path: Path) -> None:
    """`rates` holds rows a CPU second, by shape and then by reader. A reader that can't read a shape is left out."""
    figure = Figure(figsize=(13, 6.4), layout="constrained")
    figure.suptitle("JSON Lines read as dicts: thousand rows a CPU second")
    for axes, (kind, by_reader) in zip(figure.subplots(2, 3).flat, rates.items(), strict=True):
        names = sorted(by_reader, key=by_reader.get)
        colours = [_COLOURS.get(name, "#7d8896") for name in names]
        bars = axes.barh(names, [by_reader[name] / 1000 for name in names], color=colours)
        axes.bar_label(bars, fmt="{:,.0f}", padding=3)
        axes.set(title=TITLES[kind], xticks=[], xmargin=0.18)
        axes.tick_params(length=0)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=110)
