import numpy as np
import pyarrow as pa
import pytest

from fasttext_app.native import characters
from tools import unicode_tables


@pytest.mark.skipif(not pa.__version__.startswith("27."), reason="the tables come from pyarrow 27")
def test_the_tables_are_what_their_tool_writes():
    np.testing.assert_equal(characters.unicode_tables(), unicode_tables.build())
