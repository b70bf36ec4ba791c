import pytest

from fasttext_app.teaching.cache import VARIABLE
from tests.helpers import TRAIN, examples_of


@pytest.fixture(autouse=True)
def apart(tmp_path, monkeypatch):
    """Each test has a folder and a cache of its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(VARIABLE, str(tmp_path / "cache"))


@pytest.fixture
def truth(tmp_path):
    """Each text's label. The texts are also in `pool.txt`."""
    texts, labels = examples_of(TRAIN)
    (tmp_path / "pool.txt").write_text("".join(f"{text}\n" for text in texts), "utf-8")
    return dict(zip(texts, labels, strict=True))


@pytest.fixture
def teacher(truth, tmp_path):
    """Word vectors that know the topics: a word's vector counts the labels of its texts."""
    labels = sorted(set(truth.values()))
    vectors = {}
    for text, label in [*truth.items(), *zip(labels, labels, strict=True)]:
        for word in text.lower().split():
            vectors.setdefault(word, [0] * len(labels))[labels.index(label)] += 1
    lines = [f"{word} {' '.join(map(str, vector))}\n" for word, vector in vectors.items()]
    path = tmp_path / "teacher.vec"
    path.write_text(f"{len(lines)} {len(labels)}\n{''.join(lines)}", "utf-8")
    return path
