"""Reading files in fastText's format, and making others from them."""

from statistics import mean


def lines_of(path):
    return path.read_text("utf-8").split("\n")[:-1]


def write_lines(path, lines):
    with path.open("w", encoding="utf-8") as stream:
        stream.writelines(f"{line}\n" for line in lines)
    return path


def examples(path):
    """Each line's labels and text."""
    labels, texts = [], []
    for text in lines_of(path):
        labels.append([])
        while text.startswith("__label__"):
            label, _, text = text.partition(" ")
            labels[-1].append(label.removeprefix("__label__"))
        texts.append(text)
    return labels, texts


def repeated(path, times):
    """A file beside `path` that holds it so many times."""
    copies = path.with_stem(f"{path.stem}-{times}")
    if not copies.exists():
        with copies.open("wb") as stream:
            stream.writelines([path.read_bytes()] * times)
    return copies


def precision(answers, test):
    """P@1 in percent, from a line for each of `test`'s that starts with the best label."""
    best = (row.split("\t")[0].removeprefix("__label__") for row in answers.split("\n")[:-1])
    return 100 * mean(label in own for label, own in zip(best, examples(test)[0], strict=True))
