import fasttext
import pytest

from tests.compat.oracle import LOSSES, fit
from tests.helpers import TRAIN


@pytest.fixture(scope="session")
def their_files(tmp_path_factory):
    """A folder of LOSS.bin, LOSS.ftz and skipgram.bin, all made by fastText."""
    folder = tmp_path_factory.mktemp("fasttext")
    shrinking = [{}, {"qnorm": True, "dsub": 4}, {"cutoff": 400, "qnorm": True}, {"cutoff": 300}]
    for loss, options in zip(LOSSES, shrinking, strict=True):
        model = fit(TRAIN, loss=loss)
        model.save_model(str(folder / f"{loss}.bin"))
        model.quantize(**options)
        model.save_model(str(folder / f"{loss}.ftz"))
    (folder / "raw").write_bytes(TRAIN.read_bytes().replace(b"__label__", b"__label__raw_"))
    model = fit(folder / "raw", fasttext.train_unsupervised, minCount=2, epoch=3, lr=0.1)
    model.save_model(str(folder / "skipgram.bin"))
    return folder
