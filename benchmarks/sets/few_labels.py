"""Sets with 3 to 20 labels and one label a text, which helped to choose the defaults.

Each keeps its source's splits. trec_6: the coarse question types (Li and Roth). reuters_8: the
commonest topics of Reuters-21578 (Lewis). cooking_12: the commonest tags (Stack Exchange's users).
emotions_10: the commonest in GoEmotions (Demszky et al.). subjects_16: the commonest in TIB-SID
(D'Souza et al.). arabic_9: Arabic and its dialects in SIB-200 (Adelani et al.). transfers_11: the
intents about transfers in banking77 (Casanueva et al.).
"""

from collections import Counter

from benchmarks.sets.cutting import written
from benchmarks.sets.nltk import reuters, trec
from benchmarks.sets.texts import examples


def _shared(bench, name):
    return [[*zip(*examples(bench.split(name, split)), strict=True)] for split in ("train", "test")]


def _with_one_of(labels, splits):
    """The texts that have exactly one of these labels, with only that one."""
    kept = [[([*labels.intersection(own)], text) for own, text in split] for split in splits]
    return [[(own, text) for own, text in split if len(own) == 1] for split in kept]


def _commonest(count, splits):
    counts = Counter(label for own, _ in splits[0] for label in own)
    return _with_one_of({label for label, _ in counts.most_common(count)}, splits)


def trec_6(bench):
    return [[([own[0].split(":")[0]], text) for own, text in split] for split in trec(bench)]


def reuters_8(bench):
    return _commonest(8, reuters(bench))


def cooking_12(bench):
    return _commonest(12, _shared(bench, "cooking"))


def emotions_10(bench):
    return _commonest(10, _shared(bench, "goemotions"))


def subjects_16(bench):
    return _commonest(16, _shared(bench, "tib_subjects"))


def arabic_9(bench):
    codes = "acm", "acq", "aeb", "ajp", "apc", "arb", "ars", "ary", "arz"
    return _with_one_of({f"{code}_Arab" for code in codes}, _shared(bench, "sib200_langid"))


def transfers_11(bench):
    splits = _shared(bench, "banking77")
    return _with_one_of({own[0] for own, _ in splits[0] if "transfer" in own[0]}, splits)


def few_label_sets(bench):
    makers = trec_6, reuters_8, cooking_12, emotions_10, subjects_16, arabic_9, transfers_11
    return written(bench, *makers)
