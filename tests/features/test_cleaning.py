import pickle
import re
import unicodedata

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import fasttext_app
from fasttext_app import UserError
from fasttext_app.features.cleaning import clean, cleaners_named
from fasttext_app.native import arrow
from tests.helpers import FIXTURES, TRAIN, examples_of

regex = pytest.importorskip("regex")
tokenizers = pytest.importorskip("tokenizers")

AWKWARD = "aB _-.'7٣½Ⅷ\t\r\n\xa0\u3000\u200d\u0301\u093fÉİẞΑΣⒶﬁ中😀\U000e0100\U0010ffff"
TEXTS = st.lists(st.text(AWKWARD, max_size=12), max_size=4)


def plain_openlid(text):
    lowered = text.strip().replace("\n", " ").lower()
    words = "".join(regex.findall(r"(?!\d)[\p{Word}\p{Zs}]", lowered))
    return regex.sub(r"\s{2,}", " ", words)


def plain_ultra_fineweb(text, tokenizer):
    decomposed = unicodedata.normalize("NFKD", re.sub("\n\n+", "\n\n", text).lower())
    bare = "".join(each for each in decomposed if unicodedata.category(each) != "Mn")
    ids = tokenizer.encode(bare, add_special_tokens=False).ids
    joined = " ".join(tokenizer.decode([each], skip_special_tokens=False) for each in ids)
    return joined.translate({9: r"\t", 10: r"\n", 13: r"\r"}).strip()


@pytest.fixture(scope="module")
def tokenizer_file(tmp_path_factory):
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(examples_of(TRAIN)[0], 400, show_progress=False)
    tokenizer.enable_truncation(2)
    path = tmp_path_factory.mktemp("tokenizer") / "tokenizer.json"
    tokenizer.save(str(path))
    return path


@given(TEXTS)
@example(["ΑΣ ΑΣΑ Σ Α'Σ. ΑΣ'Α ΑΣΣ", "Room 101,\nfloor\t2 "])
def test_openlid_matches_a_plain_reference(texts):
    assert clean(arrow.strings(texts), ["openlid"]).to_pylist() == list(map(plain_openlid, texts))


def test_ultra_fineweb_matches_a_plain_reference(tokenizer_file):
    tokenizer = tokenizers.Tokenizer.from_file(str(tokenizer_file))
    tokenizer.no_truncation()
    cleaners = cleaners_named([f"ultra-fineweb={tokenizer_file.parent}"])

    @given(TEXTS)
    @example(["My PARCEL\n\n\n\nis late, Zoë"])
    def check(texts):
        expected = [plain_ultra_fineweb(text, tokenizer) for text in texts]
        assert clean(arrow.strings(texts), cleaners).to_pylist() == expected

    check()


def test_a_pickled_model_does_not_need_its_tokenizers_file(tokenizer_file, tmp_path):
    copy = tmp_path / "copy.json"
    copy.write_bytes(tokenizer_file.read_bytes())
    path = FIXTURES / "classic-v1.safetensors"
    pickled = pickle.dumps(fasttext_app.load(path, clean=f"pieces={copy}"))
    copy.unlink()
    plain = fasttext_app.load(path)
    found = pickle.loads(pickled).predict("parcel,late")
    assert found != plain.predict("parcel,late")
    tokenizer = tokenizers.Tokenizer.from_file(str(tokenizer_file))
    tokenizer.no_truncation()
    assert found == plain.predict(" ".join(tokenizer.encode("parcel,late").tokens))


def test_what_is_no_cleaner_is_refused(tokenizer_file, tmp_path):
    for names, problem in (
        (["pieces"], "clean must be .*pieces=TOKENIZER"),
        ([f"pieces={tmp_path}"], "Cannot read the tokenizer"),
        ([f"pieces={TRAIN}"], "is not a Hugging Face tokenizer"),
        ([f"pieces={tokenizer_file}", f"ultra-fineweb={tokenizer_file}"], "two tokenizers"),
    ):
        with pytest.raises(UserError, match=problem):
            cleaners_named(names)


def test_a_graph_cannot_leave_out_the_cleaning(tmp_path):
    pytest.importorskip("onnx")
    model = fasttext_app.load(FIXTURES / "classic-v1.safetensors", clean="openlid")
    with pytest.raises(UserError, match="clean texts as openlid does"):
        model.export(tmp_path / "model.onnx")
