import json
import os
import pickle
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

import pytest

from fasttext_app import UserError
from fasttext_app.cli.score import with_ray_address
from fasttext_app.io.memory import read_memory
from fasttext_app.model.loading import load_classifier
from fasttext_app.scoring import cluster
from fasttext_app.scoring.recipe import step_of
from fasttext_app.scoring.scorer import BatchScorer
from tests.helpers import FIXTURES, ROOT, python, run, succeeds
from tests.scoring.corpus import NAMES, ROWS, TEXTS, contents, read, recipe_of, write

HEAD = """
import sys, ray
ray.init("local", num_cpus=2, num_gpus=0, include_dashboard=False, object_store_memory=2**27)
print(ray.get_runtime_context().gcs_address, flush=True)
sys.stdin.read()
"""


@pytest.fixture(scope="module")
def ray_env():
    """The environment that leads to a Ray of the tests' own, which talks only to this machine."""
    with tempfile.TemporaryDirectory() as home:  # pytest's folders are too long for a socket.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # Or Ray asks for its cloud.
        env = {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, this means 127.0.0.1.
            "AWS_EC2_METADATA_DISABLED": "true",
            "PYTHONPATH": str(ROOT),
        }
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = [sys.executable, "-c", HEAD]
        with subprocess.Popen(command, env=os.environ | env, cwd=home, **pipes) as head:
            address = head.stdout.readline().strip()
            assert address.startswith("127.0.0.1:")
            yield {**env, "RAY_ADDRESS": address}


def test_ray_finishes_a_job_with_the_same_bytes(ray_env, score, model_file, corpus, out, tmp_path):
    write(corpus / NAMES[1], [{"id": 0}, {"text": "late parcel"}])
    (corpus / "b.tsv").write_text('meta\ttext\n1\t"late\n2\tparcel\n3\tlost"\n')
    options = {"label": "bug", "keep_top": 0.5, "on_error": "skip", "keep": ["text", "meta"]}
    score(part=(0, 4), **options)
    first = (out / NAMES[0]).stat().st_ino
    flags = ["--keep-top", "50%", "--on-error", "skip", "--keep", "text", "--keep", "meta"]
    flags += ["--label", "bug"]
    arguments = ["--ray", ray_env["RAY_ADDRESS"], model_file, corpus, "--out", "out", *flags]
    result = succeeds("score", *arguments, env={**ray_env, "RAY_ADDRESS": ""}, cwd=tmp_path)

    counts = score(out=tmp_path / "here", **options)
    assert result.stdout == (
        f"kept {counts.kept}, dropped {counts.dropped}\n"
        "set aside in the output's _rejected/: malformed rows 1, damaged shards 0\n"
    )
    assert f"Warning: {corpus / 'b.tsv'}: from line 1, taking quotes as text" in result.stderr
    assert contents(out) == contents(tmp_path / "here") and score(**options) == counts
    assert (out / NAMES[0]).stat().st_ino == first


def test_a_workers_error_is_the_same_plain_message(ray_env, model_file, tmp_path):
    write(tmp_path / "in/a.jsonl", [{"text": "a"}, {"id": 1}])
    arguments = ["in", "--out", "out", "--threads", "1"]
    result = run("score", model_file, "--ray", *arguments, env=ray_env, cwd=tmp_path)
    assert result.returncode == 1
    assert result.stderr == (
        "Error: in/a.jsonl, line 2: the row has no 'text'. Mend it, or pass --on-error skip to set "
        "it aside.\n"
    )


def test_a_ray_that_the_caller_started_is_used_and_left_running(
    ray_env, score, model_file, corpus, tmp_path
):
    """It also shares out the first passes of a recipe."""
    steps = json.loads(json.dumps(recipe_of(model_file), default=str))
    job = {"recipe": steps, "inputs": str(corpus / "deep")}
    counts = score(model=None, **job, out=tmp_path / "here", dropped=tmp_path / "dropped-here")
    code = f"""
import ray, fasttext_app
ray.init(include_dashboard=False)
job = dict({job!r}, out="out", dropped="dropped")
try:
    fasttext_app.score(**job, ray="local")
    raise SystemExit("Another Ray was not refused.")
except fasttext_app.UserError as error:
    assert "ray=True" in str(error)
assert fasttext_app.score(**job, ray=True).to_dict() == {counts.to_dict()!r}
assert ray.is_initialized()
"""
    python(code, env=ray_env, cwd=tmp_path)
    assert contents(tmp_path / "out") == contents(tmp_path / "here")
    assert contents(tmp_path / "dropped") == contents(tmp_path / "dropped-here")


def test_the_manuals_ray_udf(ray_env, model, model_file, tmp_path):
    page = (ROOT / "docs/guides/corpus.md").read_text("utf-8")
    (example,) = re.findall(r"```python\n(.*?)```", page, re.S)
    shutil.copy(model_file, tmp_path / "model.safetensors")
    write(tmp_path / "crawl/a.parquet", ROWS)
    code = example.replace("/data", str(tmp_path))
    python(code, env=ray_env, cwd=tmp_path)
    rows = [row for path in (tmp_path / "scored").iterdir() for row in read(path)]
    found = [row["bug_score"] for row in sorted(rows, key=lambda row: row["id"])]
    assert found == pytest.approx(model.probabilities(TEXTS)[:, model.labels.index("bug")])


def test_a_worker_that_cannot_see_the_output_refuses(score, out, monkeypatch):
    def elsewhere(self, work, shards, limit, shared):
        shutil.rmtree(out)
        yield cluster._check_shared(shared)

    monkeypatch.setattr(cluster.RayCluster, "connected", lambda self: nullcontext())
    monkeypatch.setattr(cluster.RayCluster, "map", elsewhere)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    with pytest.raises(UserError, match=r"cannot see .*job\.json.*same path"):
        score(ray=True)


@pytest.mark.parametrize("name", ["model-v1.safetensors", "compressed-v3.safetensors"])
def test_the_model_travels_without_its_file(name, tmp_path):
    path = Path(shutil.copy(FIXTURES / name, tmp_path))
    classifier, batch = load_classifier(path), next(read_memory(TEXTS))
    scorer = BatchScorer(classifier, step_of({"model": path, "label": classifier.labels[-1]}))
    path.unlink()
    copy = pickle.loads(pickle.dumps(scorer))
    assert copy.columns(copy.scores(batch, False)) == scorer.columns(scorer.scores(batch, False))


@pytest.mark.parametrize("address", ["auto", "local", "head:6379", "[::1]:6379", "ray://head"])
def test_only_an_address_is_taken_for_one(address):
    for words in (["--ray", address, "model.bin"], [f"--ray={address}"]):
        assert with_ray_address(words) == words
    for after in ([], ["model.bin"], ["s3://bucket"], ["hdfs://node:8020"], ["--out", address]):
        assert with_ray_address(["--ray", *after]) == ["--ray=", *after]


def test_a_folder_is_never_taken_for_an_address(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("local").mkdir()
    assert with_ray_address(["--ray", "local"]) == ["--ray=", "local"]


def test_an_address_where_nothing_listens_is_refused(monkeypatch):
    monkeypatch.setattr(cluster, "require", lambda *_: None)  # Keeps Ray out of this process.
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(UserError, match=r'No Ray answers at 127\.0\.0\.1.*ray="local"'):
            cluster.RayCluster(f"127.0.0.1:{unused.getsockname()[1]}")


def test_a_missing_extra_or_a_client_address_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.setitem(sys.modules, "ray.data", None)
    with pytest.raises(UserError, match=r'pip install "\.\[ray\]"'):
        cluster.RayCluster("local")
    with pytest.raises(UserError, match="ray job submit"):
        cluster.RayCluster("ray://head:10001")
