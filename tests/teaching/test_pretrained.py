"""Tiny models that transformers wrote are read as it reads them, or refused."""

import json
import shutil
from fnmatch import fnmatch

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import ByteLevelBPETokenizer

import fasttext_app
from fasttext_app import UserError
from fasttext_app.config import Runtime
from fasttext_app.teaching.teachers import open_teacher

WORDS = ["a", "the", "dog", "cat", "car", "bus"]
TEXTS = ["the dog", "a cat", "the car the bus the dog", "bus"]
SIZES = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}


def save(folder, tokenizer, model_class, **settings):
    torch.manual_seed(0)
    settings |= {"vocab_size": len(tokenizer), "initializer_range": 0.5}
    if model_class.config_class.model_type != "gpt2":
        settings["intermediate_size"] = 8
    model_class(model_class.config_class(**SIZES, **settings)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def bert(folder, model_class=transformers.BertModel, **settings):
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, "##s"]
    (folder / "vocab.txt").write_text("\n".join(tokens))
    return save(folder, transformers.BertTokenizer.from_pretrained(folder), model_class, **settings)


def classifier(folder, **settings):
    return bert(folder, transformers.BertForSequenceClassification, **settings)


def byte_level(folder, tokenizer_class):
    trained = ByteLevelBPETokenizer()
    trained.train_from_iterator([" " + " ".join(WORDS)] * 2, show_progress=False)
    trained.save_model(str(folder))
    return tokenizer_class.from_pretrained(folder)


def change_json(path, **changes):
    content = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in content.items() if value is not None}))


def drop_weights(folder, part):
    weights = load_file(folder / "model.safetensors")
    kept = {name: array.clone() for name, array in weights.items() if part not in name}
    assert len(kept) < len(weights)
    del weights
    save_file(kept, folder / "model.safetensors", {"format": "pt"})


def outputs(folder, texts=TEXTS):
    return open_teacher(str(folder), Runtime("cpu")).outputs(texts, lambda count: None)


def assert_agrees_with_the_pipeline(folder):
    teacher = open_teacher(str(folder), Runtime("cpu"))
    scores = torch.tensor(teacher.outputs(TEXTS, lambda count: None))
    if teacher.multi_label:
        scores = scores.sigmoid()
    elif len(teacher.labels) > 1:
        scores = scores.softmax(dim=1)
    pipeline = transformers.pipeline("text-classification", str(folder), top_k=None, device="cpu")
    for ours, theirs in zip(scores.tolist(), pipeline(TEXTS), strict=True):
        expected = {each["label"]: each["score"] for each in theirs}
        assert dict(zip(teacher.labels, ours, strict=True)) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("make", [bert, classifier])
@pytest.mark.parametrize("file", ["config.json", "tokenizer_config.json"])
def test_a_model_that_names_code_of_its_own_is_refused(tmp_path, make, file):
    change_json(make(tmp_path) / file, auto_map={"AutoModel": "modeling.OwnBert"})
    with pytest.raises(UserError, match="needs code of its own"):
        fasttext_app.train(TEXTS, [*"aavv"], teacher=tmp_path)


@pytest.mark.parametrize(
    ("make", "part"),
    [
        (bert, "position_embeddings"),
        (bert, "attention.output.LayerNorm.bias"),
        (classifier, "classifier"),
        (classifier, "pooler"),
    ],
)
def test_a_model_that_lacks_weights_that_it_uses_is_refused(tmp_path, make, part):
    drop_weights(make(tmp_path), part)
    with pytest.raises(UserError, match=f"lacks weights that it uses.*{part}"):
        fasttext_app.train(TEXTS, [*"aavv"], teacher=tmp_path, unlabelled=["cat", "car"])


def test_a_saved_sentence_encoder_is_checked_too_and_needs_no_pooler(tmp_path):
    from sentence_transformers import SentenceTransformer

    expected = outputs(bert(tmp_path))
    folder = tmp_path / "encoder"
    SentenceTransformer(str(tmp_path), device="cpu").save(str(folder), create_model_card=False)
    drop_weights(folder, "pooler")
    np.testing.assert_array_equal(outputs(folder), expected)
    drop_weights(folder, "intermediate")
    with pytest.raises(UserError, match="lacks weights that it uses"):
        outputs(folder)


@pytest.mark.parametrize("make", [bert, classifier])
def test_a_model_without_its_tokenizer_is_refused(tmp_path, make):
    make(tmp_path)
    for path in [*tmp_path.glob("tokenizer*"), tmp_path / "vocab.txt"]:
        path.unlink()
    with pytest.raises(UserError, match=r"tokenizer's vocabulary|Cannot load the teacher"):
        outputs(tmp_path)


@pytest.mark.parametrize(
    "settings",
    [
        {"num_labels": 2},
        {"num_labels": 1},
        {"num_labels": 1, "problem_type": "regression"},
        {"num_labels": 3, "problem_type": "multi_label_classification"},
    ],
    ids=str,
)
@pytest.mark.parametrize("has_names", [True, False])
def test_a_classifier_is_read_as_transformers_reads_it(tmp_path, settings, has_names):
    classifier(tmp_path, **settings)
    if not has_names:
        change_json(tmp_path / "config.json", id2label=None, label2id=None, **settings)
    assert_agrees_with_the_pipeline(tmp_path)


@pytest.mark.parametrize("pad_token", [None, "<|endoftext|>"])
def test_a_classifier_needs_no_pad_token(tmp_path, pad_token):
    tokenizer = byte_level(tmp_path, transformers.GPT2Tokenizer)
    tokenizer.pad_token = pad_token
    save(tmp_path, tokenizer, transformers.GPT2ForSequenceClassification)
    assert_agrees_with_the_pipeline(tmp_path)


def test_a_classifier_with_few_positions_reads_the_start_of_a_long_text(tmp_path):
    found = outputs(classifier(tmp_path, max_position_embeddings=16), ["dog " * 20, "dog " * 900])
    np.testing.assert_allclose(found[0], found[1], atol=1e-6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"problem_type": "regression"}, "a regression with 3 outputs"),
        ({"id2label": None, "label2id": None}, "lacks weights that it uses.*classifier"),
        ({"id2label": {0: "a", 1: "b", 2: "a"}}, "have the same name"),
    ],
)
def test_outputs_that_are_no_labels_are_refused(tmp_path, changes, message):
    change_json(classifier(tmp_path, num_labels=3) / "config.json", **changes)
    with pytest.raises(UserError, match=message):
        fasttext_app.train(teacher=tmp_path, unlabelled=TEXTS)


def test_berts_words_are_not_its_pieces(tmp_path):
    assert open_teacher(str(bert(tmp_path)), Runtime("cpu")).words() == WORDS


def test_robertas_words_are_those_that_begin_with_a_space(tmp_path):
    tokenizer = byte_level(tmp_path, transformers.RobertaTokenizer)
    save(tmp_path, tokenizer, transformers.RobertaModel)
    expected = {token[1:] for token in tokenizer.get_vocab() if token[0] == "Ġ"} - {""}
    assert set(open_teacher(str(tmp_path), Runtime("cpu")).words()) == expected >= set(WORDS)


def test_bertweet_is_fetched_with_its_codes_and_gives_its_words(tmp_path, monkeypatch):
    remote = tmp_path / "remote"
    remote.mkdir()
    (tmp_path / "vocab.txt").write_text("a 9\ndog 8\ncat 7\ndo@@ 6\nca@@ 5\nr 4\n")
    (tmp_path / "bpe.codes").write_text("d o 9\nc a 8\ndo g</w> 7\nca t</w> 6\n")
    tokenizer = transformers.BertweetTokenizer.from_pretrained(tmp_path)
    save(remote, tokenizer, transformers.RobertaModel)
    shutil.copy(tmp_path / "bpe.codes", remote)  # As published. Saving drops the counts.
    (remote / "modeling.py").touch()

    def snapshot_download(name, allow_patterns, **options):
        (tmp_path / "local").mkdir(exist_ok=True)
        for path in remote.iterdir():
            if any(fnmatch(path.name, pattern) for pattern in allow_patterns):
                shutil.copy(path, tmp_path / "local")
        return tmp_path / "local"

    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot_download)
    assert open_teacher("someone/tweets", Runtime("cpu")).words() == ["a", "dog", "cat", "r"]
    assert not (tmp_path / "local/modeling.py").exists()
