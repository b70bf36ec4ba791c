"""The text of each marked block. A block's parameters name the parts whose figures it gets."""

from statistics import mean, median

from benchmarks.render.markdown import table

CONTENDERS = {
    "ours": "fasttext-app, no flags",
    "svm": "SVM, tuned",
    "tuned_fasttext": "fastText, tuned",
    "fasttext": "fastText, no flags",
}
LIBRARIES = {
    "ours": "fasttext-app",
    "fasttext": "fastText",
    "fasttext-turbo": "fasttext-turbo",
    "fasttext-new": "fasttext-new",
}
FORKS = "fasttext-turbo", "fasttext-new"
STUDENTS = {
    "plain": "no teacher",
    "teacher": "teacher",
    "pool": "teacher and pool",
    "setfit": "SetFit",
}
CORPORA = {
    "lid.176.ftz": "`lid.176.ftz`",
    "B's .bin": "B's `.bin`",
    "three models": "a recipe of three models",
    "fresh": "`lid.176.ftz`, no text twice",
}


def _contests(sets, contenders):
    """A row for each set, of P@1 and seconds. The best P@1 is in bold."""
    for own in sets.values():
        best = max(round(own[who]["p1"], 1) for who in contenders if who in own)
        cells = []
        for who in contenders:
            if who not in own:
                cells.append("not run")
                continue
            score = round(own[who]["p1"], 1)
            shown = f"**{score:.1f}**" if score == best else f"{score:.1f}"
            cells.append(f"{shown} in {own[who]['seconds']:.1f} s")
        yield cells


def mean_p1(sets, who):
    return f"{mean(own[who]['p1'] for own in sets.values()):.1f}"


def _accuracy_rows(sets, contenders):
    return [
        [name, f"{own['rows']:,}", own["labels"], *cells]
        for (name, own), cells in zip(sets.items(), _contests(sets, contenders), strict=True)
    ]


def machine(origin):
    return origin


def unseen(accuracy_unseen):
    rows = _accuracy_rows(accuracy_unseen, CONTENDERS)
    rows.append(["mean", "", "", *(mean_p1(accuracy_unseen, who) for who in CONTENDERS)])
    figures = table(["set", "rows", "labels", *CONTENDERS.values()], rows)
    return f"{figures}\n\n![P@1 against the seconds to train, for each set](accuracy.svg)"


def seen(accuracy):
    contenders = [who for who in CONTENDERS if who != "tuned_fasttext"]
    rows = _accuracy_rows(accuracy, contenders)
    for row, own in zip(rows, accuracy.values(), strict=True):
        row.append(f"{own['ours']['peak_mb']:,.0f}, {own['ours']['model_mb']:.0f}")
    titles = [CONTENDERS[who] for who in contenders]
    return table(["set", "rows", "labels", *titles, "our MB: peak, model"], rows)


def times_to_bar(sets):
    """fastText's time to reach the bar over ours, on each set where we reach it."""
    return {
        name: own["tuned_fasttext"]["seconds_to_bar"] / own["ours"]["seconds"]
        for name, own in sets.items()
        if own["ours"]["p1"] >= own["tuned_fasttext"]["bar"]
    }


def time_to_accuracy(accuracy_unseen):
    ratios = times_to_bar(accuracy_unseen)
    rows = [
        [
            name,
            f"{own['tuned_fasttext']['bar']:.1f}",
            f"{own['ours']['seconds']:.1f} s" if name in ratios else "not reached",
            f"{own['tuned_fasttext']['seconds_to_bar']:.1f} s",
            f"{ratios[name]:.1f}" if name in ratios else "",
        ]
        for name, own in accuracy_unseen.items()
    ]
    return table(["set", "P@1 to reach", CONTENDERS["ours"], "fastText", "times as fast"], rows)


def equal_settings(speed):
    def lap(own):
        return f"{own['train']:.1f} / {own['predict']:.1f} / {own['p1']:.1f}" if own else "crashed"

    rows = []
    for name, own in speed.items():
        workload = own["workload"]
        ngrams = "character {minn}–{maxn}-grams" if workload["maxn"] else "word {word_ngrams}-grams"
        settings = f"{{data}}, dim {{dim}}, {{epochs}} epochs, {ngrams}".format(**workload)
        rows.append([f"{name}: {settings}", *(lap(own.get(who)) for who in LIBRARIES)])
    figures = table(["workload and n-grams", *LIBRARIES.values()], rows)
    return f"{figures}\n\n![The seconds to train, for each workload](speed.svg)"


def fastest_fork(seconds):
    """The least of the forks' seconds, or None if no fork has any."""
    return min((seconds[fork] for fork in FORKS if fork in seconds), default=None)


def corpora(scoring, wide_identifier):
    works = {title: scoring[name] for name, title in CORPORA.items()}
    works["the wide identifier, by CPU time"] = wide_identifier
    rows = []
    for title, own in works.items():
        ours = own["seconds"]["ours"]
        peers = own["seconds"]["fasttext"], fastest_fork(own["seconds"])
        cells = [f"{peer:.1f} s, {peer / ours:.1f}×" if peer else "not run" for peer in peers]
        rows.append([title, f"{own['mb']:,.0f}", f"{ours:.1f} s", *cells])
    return table(["model", "MB of input", "fasttext-app", "fastText", "the fastest fork"], rows)


def few_shot(few_labels):
    rows = [
        [name, f"{own['rows']}, {own['pool_texts']:,}", *cells]
        for (name, own), cells in zip(
            few_labels.items(), _contests(few_labels, STUDENTS), strict=True
        )
    ]
    rows.append(["mean", "", *(mean_p1(few_labels, who) for who in STUDENTS)])
    ours, theirs = ([own[who]["rate"] for own in few_labels.values()] for who in ("pool", "setfit"))
    return (
        f"{table(['set', 'rows, pool', *STUDENTS.values()], rows)}\n\n"
        f"Once loaded, the student with a pool labels {min(ours):,.0f} to {max(ours):,.0f} texts a"
        f" second, and SetFit {min(theirs):,.0f} to {max(theirs):,.0f}."
    )


def calibration(accuracy_unseen, accuracy):
    ours = {name: own["ours"] for name, own in (accuracy_unseen | accuracy).items()}
    unseen, seen = (
        {name: ours[name]["calibration_error"] for name in sets}
        for sets in (accuracy_unseen, accuracy)
    )
    added = {name: own["seconds"] - own["seconds_uncalibrated"] for name, own in ours.items()}
    shares = {name: added[name] / own["seconds_uncalibrated"] for name, own in ours.items()}
    rows = []
    for what, figures, form in (
        ("error on the sets that chose no default, points", unseen, ".1f"),
        ("error on the sets that chose the defaults, points", seen, ".1f"),
        ("seconds added to training", added, ".1f"),
        ("that time, as a share of training without it", shares, ".0%"),
    ):
        worst = max(figures, key=figures.get)
        rows.append(
            [what, f"{median(figures.values()):{form}}", f"{figures[worst]:{form}}, on {worst}"]
        )
    return table(["what", "median", "worst"], rows)


def compressed(compression):
    rows = [
        [name, "{:.1f} to {:.1f}".format(*own["mb"]), "{:.1f} to {:.1f}".format(*own["p1"])]
        for name, own in compression.items()
    ]
    return table(["set", "MB", "P@1"], rows)


def agreement(same_scores):
    rows = []
    for losses, stepped in (("`softmax`, `hs`", False), ("`ova`, `ns`", True)):
        models = [own for own in same_scores.values() if own["stepped"] == stepped]
        largest, share = (max(own[key] for own in models) for key in ("largest", "share_over_1e-4"))
        others, texts = (sum(own[key] for own in models) for key in ("other_top_labels", "texts"))
        rows.append(
            [losses, len(models), f"{others} of {texts:,}", f"{largest:.6f}", f"{share:.4%}"]
        )
    far = "probabilities off by over 0.0001, in the worst model"
    header = "loss", "models", "other top labels", "largest difference", far
    return table(header, rows)


def _full_install(startup):
    size = f"{startup['full_mb']:,.0f} MB"
    if startup["has_cuda"]:
        return f"{size} with PyTorch's CUDA build"
    return f"several gigabytes with PyTorch's CUDA build, or {size} with its CPU build"


def install(startup):
    return (
        f"Without extras, the slim install takes {startup['slim_mb']:,.0f} MB."
        f" The full one takes {_full_install(startup)}. On Linux, pip picks the CUDA build.\n"
        f"The first run compiles code for your processor, for about"
        f" {startup['compile_seconds']:.0f} seconds."
    )


def start_up(startup):
    rows = [
        ["the full install", _full_install(startup)],
        ["the slim install", f"{startup['slim_mb']:,.0f} MB"],
        ["compiling for the first `train` and `predict`", f"{startup['compile_seconds']:.0f} s"],
        ["`predict --text` after that", f"{startup['answer_seconds']:.2f} s"],
        ["a script that only imports NumPy and pyarrow", f"{startup['import_seconds']:.2f} s"],
        [
            "the memory of a loaded `lid.176.ftz`",
            f"{startup['lid_loaded_mb']:.1f} MB, from a file of {startup['lid_file_mb']:.1f} MB",
        ],
    ]
    return table(["what", "figure"], rows)


BLOCKS = (
    *(machine, unseen, seen, time_to_accuracy, equal_settings, corpora, few_shot),
    *(calibration, compressed, agreement, install, start_up),
)
