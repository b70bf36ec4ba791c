"""The plots. matplotlib is imported only to draw one."""

from benchmarks.render.blocks import CONTENDERS, LIBRARIES

BLUE, ORANGE, GREEN, GREY, DARK = "#0072b2", "#d55e00", "#009e73", "#999999", "#444444"
STYLE = {"svg.hashsalt": "plot", "svg.fonttype": "none", "font.size": 9}  # The same ids each time.


def save(draw, figures, path, description):
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(STYLE):
        figure = Figure(layout="constrained")
        draw(figure, figures)
        for panel in figure.axes:
            panel.spines[["top", "right"]].set_visible(False)
        figure.savefig(path, metadata={"Date": None, "Creator": None, "Description": description})


def accuracy(figure, sets):
    """P@1 against the seconds to train, with a panel for each set."""
    figure.set_size_inches(8, 4.6)
    panels = figure.subplots(2, -(-len(sets) // 2), sharex=True).ravel()
    marks = ("o", BLUE), ("s", ORANGE), ("D", GREEN), ("^", GREY)
    for panel, (name, own) in zip(panels, sets.items(), strict=False):
        for (who, title), (marker, color) in zip(CONTENDERS.items(), marks, strict=True):
            panel.plot(own[who]["seconds"], own[who]["p1"], marker, color=color, label=title)
        panel.axhline(own["ours"]["p1"], color=BLUE, linewidth=0.6, linestyle=":")
        panel.set(title=name, xscale="log")
        panel.margins(0.15)
        panel.xaxis.set_major_formatter("{x:g}")
        panel.xaxis.set_minor_formatter("")
        panel.locator_params(axis="y", nbins=4)
    legend = panels[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside upper center", ncols=len(marks), frameon=False)
    figure.supxlabel("seconds to train", fontsize=10)
    figure.supylabel("P@1, %", fontsize=10)


def speed(figure, workloads):
    """The seconds to train, with a panel for each workload."""
    figure.set_size_inches(8, 1.9)
    panels = figure.subplots(1, len(workloads), sharey=True)
    for panel, (name, own) in zip(panels, workloads.items(), strict=True):
        seconds = [own[who]["train"] if who in own else 0 for who in LIBRARIES]
        bars = panel.barh([*LIBRARIES.values()], seconds, color=[BLUE, DARK, GREY, GREY])
        panel.bar_label(bars, [f"{each:.1f}" if each else "crashed" for each in seconds], padding=2)
        panel.set(
            title=f"{name}: {own['workload']['data']}", xticks=[], xlim=(0, 1.3 * max(seconds))
        )
    panels[0].invert_yaxis()
    figure.supxlabel("seconds to train", fontsize=10)
