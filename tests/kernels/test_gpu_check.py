import lzma
import sys

from benchmarks.gpu import DATA_SETS
from tests.helpers import ROOT, TEST, TRAIN, run, succeeds

CHECK = {"app": [sys.executable, "-m", "benchmarks.gpu"], "cwd": ROOT}


def test_with_no_gpu_it_says_so_and_fails(tmp_path):
    result = run("--data", tmp_path, env={"CUDA_VISIBLE_DEVICES": ""}, **CHECK)
    assert result.returncode and "needs a GPU" in result.stderr


def test_its_tests_and_benchmarks_run_in_the_interpreter(tmp_path):
    for name in ("banking77", "imdb", "sib200_langid", "tib_subjects"):
        (tmp_path / name).mkdir()
        for path in (TRAIN, TEST):
            (tmp_path / name / f"{path.name}.xz").write_bytes(lzma.compress(path.read_bytes()))
    packed = ["--data", tmp_path / "packed", "--log", tmp_path / "log"]
    succeeds("--pack", tmp_path, *packed, **CHECK)
    parts = ["test_contention", *DATA_SETS]  # The other tests are this folder's own.
    report = succeeds(*parts, *packed, "--rehearse", **CHECK).stdout
    assert report.count(" passed, after") == len(parts) and "skipped" not in report
    assert report.count("≥") == 13 and report == (tmp_path / "log").read_text("utf-8")
