import json
import re
import sys

import pytest

from tests.helpers import ROOT, succeeds


@pytest.mark.parametrize("architecture", [80, 90])
def test_every_variant_compiles_without_spilling_registers(architecture):
    app = [sys.executable, "-m", "tests.kernels.compile_all"]
    result = succeeds(architecture, app=app, env={"TRITON_INTERPRET": "0"}, cwd=ROOT)
    variants = json.loads(result.stdout)
    source = "".join(path.read_text() for path in ROOT.glob("fasttext_app/engines/cuda/*.py"))
    assert {each["name"] for each in variants} == set(re.findall(r"@kernel\ndef (\w+)", source))
    assert [each for each in variants if each["STACK"] or each["LOCAL"]] == []
