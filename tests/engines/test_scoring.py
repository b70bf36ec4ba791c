import pytest
import torch

from fasttext_app import UserError
from fasttext_app.engines.scoring import on_device
from tests.helpers import classifier_of, python

ON_THE_CPU = """
import sys
from fasttext_app.engines.scoring import on_device
model = object()
assert all(on_device(model, device) is model for device in (None, "auto", "cpu"))
assert not {"torch", "triton"} & set(sys.modules)
"""


def test_the_cpu_keeps_the_classifier_and_imports_no_torch():
    python(ON_THE_CPU)


@pytest.mark.parametrize(("device", "message"), [("cuda", "needs a GPU"), ("gpu", "cpu, cuda")])
def test_a_device_that_is_not_there_is_refused(monkeypatch, model, device, message):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(UserError, match=message):
        on_device(classifier_of(model), device)
