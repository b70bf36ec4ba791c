"""Sets with 3 to 20 labels that played no part in choosing the defaults. Never tune on them.

No other set has their sources. All but the last are in the NLTK data collection. In genres,
presidents and machado no document is in both splits, so their figures rest on few documents.

genres: paragraphs of the Brown Corpus (Francis and Kučera). senses: the meanings of "line" (Leacock
et al.). chat: dialogue acts in the NPS Chat Corpus (Forsyth and Martell). presidents: paragraphs of
State of the Union addresses (C-SPAN). machado: long passages of Machado de Assis, in Portuguese, by
genre. valence: EmoBank's sentences as negative, neutral or positive (Buechel and Hahn).
"""

import csv
import re
from collections import defaultdict
from xml.etree import ElementTree

from benchmarks.sets.cutting import filled_lines, random_split, written


def _by_document(documents):
    """Each is a label and its texts. Every fourth document of a label is for testing."""
    splits, seen = ([], []), defaultdict(int)
    for label, texts in documents:
        splits[seen[label] % 4 == 1].extend(([label], text) for text in texts if text.strip())
        seen[label] += 1
    return splits


def genres(bench):
    def paragraphs(name):
        tagged = (bench.nltk / "brown" / name).read_text("latin-1")
        return re.split(r"\n\s*\n", re.sub(r"/[^/\s]+(?=\s)", "", tagged))

    rows = map(str.split, filled_lines(bench.nltk / "brown/cats.txt"))
    return _by_document((genre, paragraphs(name)) for name, genre in rows)


def senses(bench):
    content = (bench.nltk / "senseval/line.pos").read_text("latin-1")
    found = re.findall(r'senseid="(\w+)".*?<context>(.*?)</context>', content, re.DOTALL)
    return random_split([([sense], re.sub(r"<[^>]*>", " ", text)) for sense, text in found])


def chat(bench):
    paths = sorted((bench.nltk / "nps_chat").glob("*.xml"))
    posts = (post for path in paths for post in ElementTree.parse(path).iter("Post"))
    return random_split([([post.get("class")], post.text) for post in posts if post.text.strip()])


def presidents(bench):
    return _by_document(
        (path.stem.split("-")[1], [line for line in filled_lines(path) if len(line) > 100])
        for path in sorted((bench.nltk / "state_union").glob("*-*.txt"))
    )


def machado(bench):
    def passages(path):
        words = path.read_text("latin-1").split()[100:]  # A file's heading names its genre.
        return [" ".join(words[at : at + 300]) for at in range(0, len(words), 300)]

    paths = sorted((bench.nltk / "machado").glob("*/*.txt"))
    return _by_document((path.parent.name, passages(path)) for path in paths)


def valence(bench):
    def rated(split):
        with (bench.data / f"emobank/{split}.csv").open(encoding="utf-8", newline="") as stream:
            rows = [(float(row["valence"]), row["text"]) for row in csv.DictReader(stream)]
        names = "negative", "neutral", "positive"
        return [([names[(rating > 2.85) + (rating > 3.15)]], text) for rating, text in rows]

    return rated("train"), rated("valid") + rated("test")


def unseen_sets(bench):
    return written(bench, genres, senses, chat, presidents, machado, valence)
