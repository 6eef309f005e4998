"""The chart in the docs."""

from pathlib import Path

from matplotlib.figure import Figure

_COLOURS = {"hf_reshard": "#d9651f", "bare orjson loop": "#d5d9de"}
_TITLES = {"DOCS": "Nested documents, 3 KB", "SMALL": "Small rows, 150 B"}


def draw(rates: dict[str, dict[str, float]], path: Path) -> None:
    """`rates` holds rows a CPU second, by kind of data and then by reader."""
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    figure.suptitle("JSON Lines read as dicts: thousand rows a CPU second")
    for axes, (kind, by_reader) in zip(figure.subplots(1, len(rates)), rates.items(), strict=True):
        names = sorted(by_reader, key=by_reader.get)
        colours = [_COLOURS.get(name, "#7d8896") for name in names]
        axes.bar_label(
            axes.barh(names, [by_reader[name] / 1000 for name in names], color=colours), fmt="{:,.0f}", padding=3
        )
        axes.set(title=_TITLES[kind], xticks=[], xmargin=0.12)
        axes.tick_params(length=0)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=130)
