import pytest

from fasttext_app.scoring.plan import Options
from fasttext_app.scoring.run import score_corpus
from tests.scoring.corpus import NAMES, ROWS, write


@pytest.fixture
def corpus(tmp_path):
    for name in NAMES:
        write(tmp_path / "in" / name, ROWS)
    return tmp_path / "in"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def score(model_file, corpus, out):
    def call(
        model=model_file, inputs=(corpus,), out=out, progress=lambda *_: None, part=None, **options
    ):
        return score_corpus(model, inputs, out, Options(**options), 2, progress, part)

    return call
