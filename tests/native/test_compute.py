import pyarrow as pa
import pyarrow.compute as reference
import pytest

from fasttext_app.native import compute

TEXTS = pa.array(["a b", None, " é", "a b"])


@pytest.mark.parametrize(
    "call",
    [
        lambda pc: pc.utf8_trim_whitespace(TEXTS),
        lambda pc: pc.replace_substring(TEXTS, "a", "c"),
        lambda pc: pc.dictionary_encode(TEXTS, null_encoding="encode"),
        lambda pc: pc.binary_join_element_wise(TEXTS, TEXTS, TEXTS, "-"),
        lambda pc: pc.filter(TEXTS, pa.array([True, True, None, False])),
        lambda pc: pc.take(pa.chunked_array([TEXTS, TEXTS]), pa.array([6, 0])),
        lambda pc: pc.list_flatten(pa.array([[1], None, [2, 3]])[1:]),
        lambda pc: pc.cast(pa.array([0.5, 1e-6]), pa.large_string()),
    ],
)
def test_a_function_is_pyarrows(call):
    assert call(compute).equals(call(reference))


def test_it_checks_what_pyarrow_checks():
    with pytest.raises(IndexError):
        compute.take(TEXTS, pa.array([4]))
    with pytest.raises(pa.ArrowInvalid):
        compute.cast(pa.array([256]), pa.uint8())
    assert not hasattr(compute, "no_such_function")
