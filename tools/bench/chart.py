"""Draws a run's ratios."""

from collections.abc import Mapping
from pathlib import Path


def draw(ratios: Mapping[str, float], path: Path) -> None:
    """One bar for each row, growing from the line at which modelrun and its best rival are level."""
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 0.8 + 0.24 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    colours = ["#2a7f62" if ratio >= 1 else "#c0503a" for ratio in ratios.values()]
    bars = axes.barh(list(ratios), [ratio - 1 for ratio in ratios.values()], left=1, color=colours)
    axes.bar_label(bars, [f"{ratio:.2f}" for ratio in ratios.values()], padding=2)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlim(min(0.7, *ratios.values()) / 1.3, max(ratios.values()) * 1.3)
    axes.set_ylim(len(ratios), -1)
    axes.set_xlabel("modelrun against the best rival (more is better)")
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path)
