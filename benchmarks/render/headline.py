"""The README's table: the page's results in a line each."""

from statistics import geometric_mean, mean

from benchmarks.render.blocks import fastest_fork, mean_p1, times_to_bar
from benchmarks.render.markdown import table


def _times(ratios):
    return f"{geometric_mean(ratios):.1f}× ({min(ratios):.1f} to {max(ratios):.1f})"


def _accuracy(sets):
    gaps = [own["svm"]["p1"] - own["ours"]["p1"] for own in sets.values()]
    worst = f" At worst {max(gaps):.1f} points under the SVM." if max(gaps) > 0 else ""
    return (
        f"Mean accuracy on {len(sets)} sets that chose no default",
        f"{mean_p1(sets, 'ours')}% with no flags. A tuned linear SVM gets {mean_p1(sets, 'svm')}%,"
        f" tuned fastText {mean_p1(sets, 'tuned_fasttext')}%,"
        f" and fastText with no flags {mean_p1(sets, 'fasttext')}%.{worst}",
    )


def _no_flags(sets):
    seconds = [own["ours"]["seconds"] for own in sets.values()]
    ratios = [own["ours"]["seconds"] / own["fasttext"]["seconds"] for own in sets.values()]
    slower = sum(ratio > 1 for ratio in ratios)
    by = f", by up to {max(ratios):.1f}×" if slower else ""
    svm = [own["ours"]["seconds"] / own["svm"]["seconds"] for own in sets.values() if "svm" in own]
    return (
        f"Training with no flags, on {len(sets)} sets",
        f"{min(seconds):.1f} to {max(seconds):.0f} seconds."
        f" Slower than fastText with no flags on {slower} of them{by}."
        f" On the {len(svm)} where the SVM ran, at worst {max(svm):.0%} of its time."
        " It uses one core, and we use two.",
    )


def _to_accuracy(sets):
    ratios = times_to_bar(sets)
    result = ""
    if ratios:
        winner = "fastText" if geometric_mean(ratios.values()) < 1 else "fasttext-app"
        result = (
            f"{winner} gets there sooner. With no flags we take"
            f" {_times([1 / ratio for ratio in ratios.values()])} as long as fastText's quickest"
            " settings for each set."
        )
    if len(ratios) < len(sets):
        result += f" On {len(sets) - len(ratios)} of {len(sets)} sets we never get there."
    return "Time to come within a point of tuned fastText's accuracy", result.strip()


def _equal_settings(workloads):
    base = []
    forks = []
    for own in workloads.values():
        seconds = {who: lap["train"] for who, lap in own.items() if who != "workload"}
        base.append(seconds["fasttext"] / seconds["ours"])
        forks.append((fastest_fork(seconds) or seconds["fasttext"]) / seconds["ours"])
    return (
        f"Training at equal settings, on {len(workloads)} workloads",
        f"{_times(base)} as fast as fastText, and {_times(forks)} as its fastest fork.",
    )


def _scoring(scoring):
    def beside(own):
        return f"{own['seconds']['fasttext'] / own['seconds']['ours']:.1f}×"

    large, fresh = scoring["lid.176.ftz"], scoring["fresh"]
    ours = large["seconds"]["ours"]
    fork = fastest_fork(large["seconds"])
    beside_fork = f", and {fork / ours:.1f}× as its fastest fork" if fork else ""
    return (
        "Scoring JSON Lines with `lid.176.ftz`",
        f"{fresh['mb'] / fresh['seconds']['ours']:,.0f} MB a second with no text twice:"
        f" {beside(fresh)} as fast as fastText. On a larger corpus that repeats its texts,"
        f" {beside(large)} as fast as fastText{beside_fork}.",
    )


def _few_labels(sets):
    ours, theirs = (
        mean(own[who]["seconds"] for own in sets.values()) for who in ("pool", "setfit")
    )
    faster = min(own["pool"]["rate"] / own["setfit"]["rate"] for own in sets.values())
    return (
        f"Eight rows a label and a transformer as teacher, on {len(sets)} sets",
        f"SetFit gets {mean_p1(sets, 'setfit')}% in {theirs:.0f} seconds. We get"
        f" {mean_p1(sets, 'pool')}% in {ours:.0f} seconds with unlabelled text,"
        f" {mean_p1(sets, 'teacher')}% without it, and {mean_p1(sets, 'plain')}% with no teacher."
        f" Our model then labels at least {faster:,.0f}× as fast as SetFit.",
    )


def headline(origin, accuracy_unseen, accuracy, speed, scoring, few_labels):
    rows = [
        _accuracy(accuracy_unseen),
        _no_flags(accuracy_unseen | accuracy),
        _to_accuracy(accuracy_unseen),
        _equal_settings(speed),
        _scoring(scoring),
        _few_labels(few_labels),
    ]
    note = "A ratio with a range is a geometric mean."
    return f"{table(['what', 'result'], rows)}\n\n{origin} {note}"
