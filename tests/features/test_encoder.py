import random
import re
import sys
import unicodedata
from itertools import pairwise, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fasttext_app.config import Features
from fasttext_app.features.normalization import normalize
from fasttext_app.features.tokens import keys_of, tokenize
from fasttext_app.native import arrow
from fasttext_app.native.characters import LETTER, SPACE, SYMBOL, UNSPACED, character_classes
from tests.helpers import encoder_for

CLASSIC = {"tokenizer": "fasttext", "normalize": False, "lowercase": False, "oov_buckets": 0}
PIECES = [*"ab_ \t\0\né猫😀\u00a0.", "</s>", "__label__", "ab"]


def words_of(text, **settings):
    features = Features(**settings)
    tokens = tokenize(normalize(arrow.strings([text]), features), features.tokenizer)
    return tokens.strings(np.arange(len(tokens.keys))).to_pylist()


@given(st.lists(st.lists(st.sampled_from([*PIECES, "_^label__"])).map("".join), max_size=3))
def test_tokens_and_their_keys_match_a_plain_pattern(texts):
    tokens = tokenize(arrow.strings(texts), "unicode")
    words = tokens.strings(np.arange(len(tokens.keys)))
    chunks = [re.split("[ \t\0\n\u00a0]", text) for text in texts]
    kept = [" ".join(c for c in own if not c.startswith("__label__")) for own in chunks]
    expected = [re.findall("[a-zé]+|[^ ]", text) for text in kept]
    assert [words[a:b].to_pylist() for a, b in pairwise(tokens.offsets.tolist())] == expected
    assert (tokens.keys == keys_of(words)).all()


def plain_tokens(text):
    """Each token, and whether it is joined to the one before."""
    classes = character_classes("unicode")
    spaced = "".join(" " if classes[ord(c)] == SPACE else c for c in text)
    found = []
    for chunk in spaced.split(" "):
        previous = SPACE
        for character in "" if chunk.startswith("__label__") else chunk:
            kind = classes[ord(character)]
            if kind == previous == LETTER:
                found[-1] = found[-1][0] + character, False
            else:
                found.append((character, kind == previous == UNSPACED))
            previous = kind
    return found


@pytest.mark.parametrize("batch", [1, 500])
def test_texts_in_any_script_match_a_plain_reference(batch):
    """Characters and labels lie across the edges of the 64 bytes that are read at once."""
    chance = random.Random(batch)
    pieces = [*"aZ9 _.éжก中€😀𠀀𐐀\u00a0\u3000", "word", " __label__", "я" * 40, "文" * 30]
    for _ in range(500 // batch):
        texts = ["".join(chance.choices(pieces, k=chance.randrange(50))) for _ in range(batch)]
        tokens = tokenize(arrow.strings(texts), "unicode")
        words = tokens.strings(np.arange(len(tokens.keys))).to_pylist()
        pairs = list(zip(words, tokens.joined.tolist(), strict=True))
        found = [pairs[a:b] for a, b in pairwise(tokens.offsets.tolist())]
        assert found == list(map(plain_tokens, texts))


def test_ascii_texts_of_any_length_match_a_plain_pattern():
    chance, signs = random.Random(0), [chr(point) for point in range(128) if point != ord("_")]
    pieces = [*signs, *["word", "Z9", "a" * 70, " "] * 30]
    texts = ["".join(chance.choices(pieces, k=chance.randrange(40))) for _ in range(2000)]
    texts = [text + " é" * (chance.random() < 0.2) for text in texts]
    tokens = tokenize(arrow.strings(texts), "unicode")
    words = tokens.strings(np.arange(len(tokens.keys)))
    expected = [re.findall("[a-zA-Z0-9é]+|[!-~]", text) for text in texts]
    assert [words[a:b].to_pylist() for a, b in pairwise(tokens.offsets.tolist())] == expected
    assert (tokens.keys == keys_of(words)).all() and not tokens.joined.any()


def test_short_words_in_many_scripts_have_keys_of_their_own():
    letters = [chr(point) for point in (*range(0x61, 0x7B), *range(0xE0, 0x1000, 41))]
    keys = keys_of(arrow.strings(list(map("".join, product(letters, repeat=3)))))
    assert len(np.unique(keys)) == len(keys) > len(np.unique(keys & 0xFFFFFFFF))


def fnv(word):
    state = 2166136261
    for byte in word:
        state = (state ^ (byte if byte < 128 else byte + 0xFFFFFF00)) * 16777619 % 2**32
    return state


def plain_classic_ids(text, vocabulary, longest_words, shortest, longest, buckets):
    words = [w for w in re.split(b"[ \t-\r\0]", text) if w and not w.startswith(b"__label__")]
    words = [*words, b"</s>"][: [*words, b"</s>"].index(b"</s>") + 1]
    signed = [(fnv(word) ^ 2**31) - 2**31 for word in words]
    ngrams = []
    for start, state in enumerate(signed):
        for following in signed[start + 1 : start + longest_words]:
            state = (state * 116049371 + following) % 2**64
            ngrams.append(state)
    chars = [
        fnv(b"".join(word[start : start + length]))
        for word in (re.findall(b".[\x80-\xbf]*", b"<%s>" % word) for word in words[:-1])
        for start in range(len(word))
        for length in range(shortest, min(longest, len(word) - start) + 1)
        if length > 1 or 0 < start < len(word) - 1
    ]
    hashed = [[len(vocabulary) + value % buckets for value in kind] for kind in (ngrams, chars)]
    return [[vocabulary.index(word) for word in words if word in vocabulary], *hashed]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Don’t PAY $5!", ["don", "'", "t", "pay", "$", "5", "!"]),
        ("CAFE\u0301\u00a0ﬁn\u200bＡ", ["café", "fin", "a"]),
        ("很好吃ok😀😀", ["很", "好", "吃", "ok", "😀", "😀"]),
        ("हिन्दी भाषा।", ["हिन्दी", "भाषा", "।"]),
        ("__label__a text __label__b", ["text"]),
        (" \r\n", []),
    ],
)
def test_tokens(text, expected):
    assert words_of(text) == expected


def test_normalising_can_be_turned_off():
    assert words_of("Aﬁ", lowercase=False) == ["Afi"]
    assert words_of("Aﬁ", normalize=False) == ["aﬁ"]


def test_the_frozen_symbols_agree_with_unicode():
    classes, old = character_classes("unicode"), unicodedata.ucd_3_2_0
    for point in range(sys.maxunicode + 1):
        category = unicodedata.category(chr(point))
        if category != "Cn" and category == old.category(chr(point)):
            assert (classes[point] == SYMBOL) == (category[0] in "PS"), hex(point)


def test_fasttexts_known_hashes():
    keys = keys_of(arrow.strings(["a", "</s>", "é", "猫", "😀"])) & 0xFFFFFFFF
    assert keys.tolist() == [3826002220, 3617362777, 1023043777, 81579279, 604031496]
    encoder = encoder_for(**CLASSIC, word_ngrams=3, char_ngrams="2-3", buckets=2_000_000)
    ids = encoder.encode(arrow.strings(["the 猫", "né"])).to_lists()
    assert ids[1] == [1574659, 186858, 978990]
    assert ids[5] == [1120655, 65143, 497165, 17737, 1996781]


@given(
    st.lists(st.lists(st.sampled_from(PIECES), max_size=12).map("".join), max_size=4),
    st.integers(1, 4),
    st.integers(1, 3),
    st.integers(3, 6),
)
def test_classic_ids_match_a_plain_reference(texts, words, shortest, longest):
    vocabulary = ["</s>", "ab", "é"]
    shape = {"word_ngrams": words, "char_ngrams": (shortest, longest), "buckets": 1009}
    ids = encoder_for(vocabulary, **CLASSIC, **shape).encode(arrow.strings(texts))
    known = [word.encode() for word in vocabulary]
    expected = [plain_classic_ids(x.encode(), known, words, shortest, longest, 1009) for x in texts]
    assert ids.to_lists() == [column for text in expected for column in text]


@pytest.mark.parametrize(
    ("shortest", "longest", "buckets"), [(1, 1, 1), (2, 4, 2_000_000), (1, 16, 10**8), (5, 7, 3)]
)
def test_long_texts_of_any_bytes_match_a_plain_reference(shortest, longest, buckets):
    """Vectors then cross the ends of words, of texts and of the data."""
    chance, pieces = random.Random(longest), [piece.encode() for piece in PIECES]
    pieces += [b"\x80", b"\xbf" * 7, b"\xff", b"\xe2", b"<", b">", b"\v", b"\x0e", b"word" * 20]
    odds = [0.1 if piece == b"</s>" else 1 for piece in pieces]
    texts = [b"".join(chance.choices(pieces, odds, k=count)) for count in (0, 90, 1, 300, 17, 64)]
    texts += [b"x" * (size - 5) for size in (63, 64, 65, 128)] + [b" plain ASCII" * 30]
    shape = {"word_ngrams": 2, "char_ngrams": (shortest, longest), "buckets": buckets}
    ids = encoder_for(["</s>", "ab"], **CLASSIC, **shape).encode(arrow.raw_strings(texts))
    plain = [plain_classic_ids(x, [b"</s>", b"ab"], 2, shortest, longest, buckets) for x in texts]
    assert ids.to_lists() == [column for text in plain for column in text]
    for keep_labels in (False, True):
        tokens = tokenize(arrow.raw_strings(texts), "spaces", keep_labels)
        words = re.findall(b"[^ \t-\r\0]+", b" ".join(texts))
        words = [word for word in words if keep_labels or not word.startswith(b"__label__")]
        assert tokens.keys.tolist() == keys_of(arrow.raw_strings(words)).tolist()


@given(st.lists(st.text(max_size=20), max_size=5))
def test_a_texts_ids_are_in_range_and_ignore_its_neighbours(texts):
    encoder = encoder_for(["a"], char_ngrams="1-4", oov_buckets=3, buckets=50)
    alone = [row for text in texts for row in encoder.encode(arrow.strings([text])).to_lists()]
    assert encoder.encode(arrow.strings(["skipped", *texts])[1:]).to_lists() == alone
    assert all(0 <= value < 4 for row in alone[::3] for value in row)
    assert all(4 <= value < 54 for row in alone[1::3] + alone[2::3] for value in row)


def test_character_ngrams_span_a_run_of_han():
    encoder = encoder_for(char_ngrams="2-2", oov_buckets=0)
    chars = encoder.encode(arrow.strings(["好吃"])).to_lists()[2]
    assert chars == [fnv(pair.encode()) % 2**21 for pair in ("<好", "好吃", "吃>")]
