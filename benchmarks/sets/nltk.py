"""Six more public sets, cut from the NLTK data collection, with other kinds of text and label.

reuters: Reuters-21578, ModApte split (Lewis). trec: question types (Li and Roth). polarity and
subjectivity: sentences about films (Pang and Lee). tweets: NLTK's Twitter samples, without the
emoticons that label them. udhr: clauses of the Universal Declaration of Human Rights.
"""

import json
import re

from benchmarks.sets.cutting import filled_lines, random_split, written


def _file_per_label(folder, **files):
    return random_split(
        [([label], text) for label, name in files.items() for text in filled_lines(folder / name)]
    )


def reuters(bench):
    splits = {"training": [], "test": []}
    for line in filled_lines(bench.nltk / "reuters/cats.txt"):
        name, *labels = line.split()
        splits[name.split("/")[0]].append(
            (labels, (bench.nltk / "reuters" / name).read_text("latin-1"))
        )
    return splits["training"], splits["test"]


def trec(bench):
    rows = [filled_lines(bench.nltk / "qc" / name) for name in ("train.txt", "test.txt")]
    return [[(row.split()[:1], row.split(" ", 1)[1]) for row in split] for split in rows]


def polarity(bench):
    folder = bench.nltk / "sentence_polarity"
    return _file_per_label(folder, good="rt-polarity.pos", bad="rt-polarity.neg")


def subjectivity(bench):
    folder = bench.nltk / "subjectivity"
    return _file_per_label(folder, fact="plot.tok.gt9.5000", opinion="quote.tok.gt9.5000")


def tweets(bench):
    examples = []
    for label in ("positive", "negative"):
        for line in filled_lines(bench.nltk / f"twitter_samples/{label}_tweets.json", "utf-8"):
            text = re.sub(r"https?://\S+|[:;=]\s?-?[()DdPp]+|[():]", " ", json.loads(line)["text"])
            examples += [([label], text)] if text.strip() else []
    return random_split(examples)


def udhr(bench):
    examples = []
    for path in sorted((bench.nltk / "udhr2").glob("[a-z][a-z][a-z].txt"))[::3][:100]:
        clauses = dict.fromkeys(map(str.strip, re.split(r"[\n.,;。，]", path.read_text("utf-8"))))
        examples += [([path.stem], clause) for clause in clauses if len(clause.encode()) > 20]
    return random_split(examples)


def other_sets(bench):
    return written(bench, reuters, trec, polarity, subjectivity, tweets, udhr)
