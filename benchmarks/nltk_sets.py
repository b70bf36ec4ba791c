"""Six more public sets, cut from the NLTK data collection, with other kinds of text and label.

reuters: Reuters-21578, ModApte split (Lewis). trec: question types (Li and Roth). polarity and
subjectivity: sentences about films (Pang and Lee). tweets: NLTK's Twitter samples, without the
emoticons that label them. udhr: clauses of the Universal Declaration of Human Rights.
"""

import json
import random
import re


def _lines(path, encoding="latin-1"):
    return [line for line in path.read_text(encoding).split("\n") if line.strip()]


def _split(examples):
    random.Random(0).shuffle(examples)
    cut = len(examples) * 4 // 5
    return examples[:cut], examples[cut:]


def _file_per_label(folder, **files):
    return _split(
        [([label], text) for label, name in files.items() for text in _lines(folder / name)]
    )


def reuters(corpora):
    splits = {"training": [], "test": []}
    for line in _lines(corpora / "reuters/cats.txt"):
        name, *labels = line.split()
        splits[name.split("/")[0]].append(
            (labels, (corpora / "reuters" / name).read_text("latin-1"))
        )
    return splits["training"], splits["test"]


def trec(corpora):
    rows = [_lines(corpora / "qc" / name) for name in ("train.txt", "test.txt")]
    return [[(row.split()[:1], row.split(" ", 1)[1]) for row in split] for split in rows]


def polarity(corpora):
    folder = corpora / "sentence_polarity"
    return _file_per_label(folder, good="rt-polarity.pos", bad="rt-polarity.neg")


def subjectivity(corpora):
    folder = corpora / "subjectivity"
    return _file_per_label(folder, fact="plot.tok.gt9.5000", opinion="quote.tok.gt9.5000")


def tweets(corpora):
    examples = []
    for label in ("positive", "negative"):
        for line in _lines(corpora / f"twitter_samples/{label}_tweets.json", "utf-8"):
            text = re.sub(r"https?://\S+|[:;=]\s?-?[()DdPp]+|[():]", " ", json.loads(line)["text"])
            examples += [([label], text)] if text.strip() else []
    return _split(examples)


def udhr(corpora):
    examples = []
    for path in sorted((corpora / "udhr2").glob("[a-z][a-z][a-z].txt"))[::3][:100]:
        clauses = dict.fromkeys(map(str.strip, re.split(r"[\n.,;。，]", path.read_text("utf-8"))))
        examples += [([path.stem], clause) for clause in clauses if len(clause.encode()) > 20]
    return _split(examples)


SETS = (reuters, trec, polarity, subjectivity, tweets, udhr)


def other_sets(bench):
    """Write each set's splits in fastText's format, and return the sets' names."""
    corpora, folder = bench.nltk, bench.scratch
    if not corpora:
        print("  Not measured: give NLTK=, the corpora folder of the NLTK data collection.")
        bench.missed.append("the NLTK sets, which were not measured")
        return []
    for make in SETS:
        (folder / make.__name__).mkdir(parents=True, exist_ok=True)
        for split, examples in zip(("train", "test"), make(corpora), strict=True):
            random.Random(0).shuffle(examples)
            rows = [
                [f"__label__{name}" for name in names] + text.split() for names, text in examples
            ]
            content = "".join(" ".join(row) + "\n" for row in rows)
            (folder / make.__name__ / f"{split}.txt").write_text(content, "utf-8")
    return [make.__name__ for make in SETS]
