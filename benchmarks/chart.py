"""Draw each cell of the kernels suite as a point: how much faster we are than its fastest peer."""

from matplotlib import rcParams
from matplotlib.figure import Figure
from report import speedup

_COLOURS = {"float32": "tab:blue", "bfloat16": "tab:orange"}
_MARKERS = {1: "^", 512: "o", 8192: "s"}


def draw(records, path):
    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "unified_ops"})
    cells = [each for each in records if each["suite"] == "kernels"]
    ops = list(dict.fromkeys(each["op"] for each in cells))
    figure = Figure(figsize=(10, 6), layout="constrained")
    for backward, axes in enumerate(figure.subplots(1, 2, sharey=True)):
        for dtype, rows in dict.fromkeys((each["dtype"], each["rows"]) for each in cells):
            chosen = [
                c
                for c in cells
                if (c["dtype"], c["rows"], c["backward"]) == (dtype, rows, backward)
            ]
            heights = [
                ops.index(each["op"]) + (-0.15 if dtype == "float32" else 0.15) for each in chosen
            ]
            style = {"color": _COLOURS.get(dtype), "marker": _MARKERS.get(rows), "s": 16}
            axes.scatter(
                list(map(speedup, chosen)), heights, label=f"{dtype}, {rows} x 4096", **style
            )
        axes.axvline(1, color="black", linewidth=1)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set(title="Forward and backward" if backward else "Forward", ylim=(len(ops), -1))
        axes.set_xlabel("speed over the fastest peer; left of the line we are behind")
        axes.set_yticks(range(len(ops)), ops)
        axes.grid(alpha=0.3)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(path, metadata={"Date": None})
