import random
from collections import Counter, defaultdict

import numpy as np
import pytest

from fasttext_app.features.token_counts import counted
from fasttext_app.features.tokens import keys_of, split
from fasttext_app.features.vocabulary import MIN_TEXTS
from fasttext_app.native import arrow


@pytest.mark.parametrize(("words", "count"), [(1, 1), (3, 0), (30, 200), (60_000, 3000)])
def test_counts_match_a_plain_reference(words, count):
    """Words of up to 40 bytes differ in one place."""
    chance = random.Random(words)
    pool = [
        "a" * chance.randrange(20) + f"{n:x}" + "a" * chance.randrange(17) for n in range(words)
    ]
    pool += ["a" * size for size in range(1, min(words, 40))]
    texts = [chance.choices(pool, k=chance.randrange(30)) for _ in range(count)]
    texts += texts[:20]
    counts = counted(split(arrow.strings([" ".join(text) for text in texts]), "unicode"))

    distinct = counts.distinct.strings(np.arange(len(counts.times)))
    names = distinct.to_pylist()
    tokens = [word for text in texts for word in text]
    assert list(zip(names, counts.times.tolist(), strict=True)) == list(Counter(tokens).items())
    assert [names[number] for number in counts.numbers] == tokens
    assert (counts.distinct.keys == keys_of(distinct)).all()
    witnesses = defaultdict(set)
    for text in texts:
        for word in text:
            witnesses[word].add(tuple(sorted(text)))
    expected = [min(len(witnesses[name]), MIN_TEXTS) for name in names]
    assert np.count_nonzero(counts.witnesses, axis=1).tolist() == expected
