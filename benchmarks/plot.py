"""Accuracy against training time, with a panel for each set."""

import matplotlib
from matplotlib.figure import Figure

COLUMNS = 4
MARKS = (("o", "#0072b2"), ("s", "#d55e00"), ("^", "#555555"))
STYLE = {"svg.hashsalt": "plot", "svg.fonttype": "none", "font.size": 9}  # The same ids each time.


@matplotlib.rc_context(STYLE)
def draw(results, path):
    """`results[set][contender]` is a `Result`. The legend takes the panel after the last set's."""
    rows = len(results) // COLUMNS + 1
    figure = Figure(figsize=(9, 2.2 * rows), layout="constrained")
    panels = figure.subplots(rows, COLUMNS).ravel()
    times = [result.seconds for own in results.values() for result in own.values()]
    for panel, (name, own) in zip(panels, results.items(), strict=False):
        for (who, (score, seconds)), (marker, color) in zip(own.items(), MARKS, strict=True):
            panel.plot(seconds, score, marker, color=color, label=who)
            panel.annotate(
                f"{score:.1f}",
                (seconds, score),
                (0, 6 if marker == "o" else -13),
                textcoords="offset points",
                ha="center",
                color=color,
            )
        panel.set(title=name, xscale="log", xlim=(min(times) / 3, max(times) * 3))
        panel.margins(y=0.25)
        panel.locator_params(axis="y", nbins=4)
        panel.set_yticks([y for y in panel.get_yticks()[1:-1] if 0 <= y <= 100])
        panel.xaxis.set_major_formatter("{x:g}")
        panel.minorticks_off()
        panel.spines[["top", "right"]].set_visible(False)
    for panel in panels[len(results) :]:
        panel.set_axis_off()
    panels[-1].legend(*panels[0].get_legend_handles_labels(), loc="center", frameon=False)
    figure.supxlabel("seconds to train", fontsize=10)
    figure.supylabel("P@1, %", fontsize=10)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
