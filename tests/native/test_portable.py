import sys

from tests.helpers import ROOT, succeeds

KERNEL_TESTS = [
    "tests/native/test_arithmetic.py",
    "tests/test_embedding.py",
    "tests/features",
    "tests/io/test_json_rows.py",
    "tests/io/test_lines.py",
    "tests/data/test_build.py",
    "tests/data/test_splits.py",
    "tests/data/test_tfrecord.py",
    "tests/engines/test_cpu.py",
    "tests/engines/test_minibatch.py",
    "tests/model/test_classifier.py",
    "tests/model/test_head.py",
    "tests/model/test_shortlist.py",
    "tests/model/test_word_sums.py",
    "tests/test_stored.py",
    "tests/test_damage.py::test_the_largest_cell_is_numpys",
]


def test_kernels_stay_in_bounds_and_need_no_particular_processor(tmp_path):
    env = {"NUMBA_CPU_NAME": "generic", "NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    result = succeeds("-q", *KERNEL_TESTS, app=[sys.executable, "-m", "pytest"], env=env, cwd=ROOT)
    assert " passed" in result.stdout
