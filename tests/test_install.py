import os
import shutil
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata

import pytest

from tests.helpers import ROOT, TRAIN, python, run, succeeds

MAIN = "from fasttext_app.cli import main; main()"
SLIM = "import sys; sys.modules.update(torch=None, tfrecord=None, sentencepiece=None); " + MAIN


def test_a_slim_install_trains_and_predicts(tmp_path):
    python(SLIM, "train", TRAIN, "--out", tmp_path / "m")
    assert python(SLIM, "predict", tmp_path / "m", "--text", "late parcel").stdout[:8] == "delivery"


def test_this_typer_and_click_give_help_and_require_flags():
    assert "INPUT" in succeeds("train", "--help").stdout
    assert "Missing option" in run("score", "model", "corpus").stderr


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    """Each package's wheel, unpacked. The slim one is built from its source distribution."""
    folders = {}
    for name, source in {"main": ["--wheel", ROOT], "slim": [ROOT / "slim"]}.items():
        folders[name] = folder = tmp_path_factory.mktemp(name)
        succeeds("--no-isolation", "-o", folder, *source, app=[sys.executable, "-m", "build"])
        with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
            wheel.extractall(folder)
    return folders


def test_the_slim_package_differs_by_three_dependencies(wheels):
    main, slim = (next(metadata.distributions(path=[str(each)])) for each in wheels.values())
    plain = [{each for each in package.requires if ";" not in each} for package in (main, slim)]
    assert plain[1] < plain[0]
    left_out = {each.partition("<")[0].partition(">")[0] for each in plain[0] - plain[1]}
    assert left_out == {"torch", "tfrecord", "sentencepiece"}
    assert (slim.name, slim.version) == ("fasttext-app-slim", main.version)
    assert slim.entry_points["fasttext-app"].value == main.entry_points["fasttext-app"].value
    assert not any(each.startswith("fasttext-app") for each in slim.requires)


def test_the_slim_package_gives_its_name_and_what_to_install(wheels):
    def said(code):  # With no site-packages, where the main package is.
        return run(app=[sys.executable, "-ESBc", code], cwd=wheels["slim"])

    name = said("import fasttext_app.errors as e; print(e.package_name())").stdout
    assert name == "fasttext-app-slim\n"
    assert said("import fasttext_app; print(fasttext_app.__version__)").stdout[0].isdigit()
    error = said("import fasttext_app.errors as e; e.require('optuna', 'Tuning', 'tune')").stderr
    assert 'Install it with: pip install "optuna' in error and "clone" not in error


@pytest.mark.parametrize("package", ["main", "slim"])
def test_a_wheel_has_every_module_and_data_file(wheels, package):
    found = (path for path in wheels[package].glob("fasttext_app/**/*") if path.is_file())
    packed = {path.relative_to(wheels[package]).as_posix() for path in found}
    files = [path.relative_to(ROOT) for path in ROOT.glob("fasttext_app/**/*") if path.is_file()]
    recipes = {f"fasttext_app/recipes/{path.name}" for path in ROOT.glob("configs/*.toml")}
    assert packed == recipes | {p.as_posix() for p in files if "__pycache__" not in p.parts}


def test_processes_that_start_together_fill_one_cache(model_file, tmp_path):
    def predict(_=None):
        env = {"NUMBA_CACHE_DIR": str(tmp_path)}
        return succeeds("predict", model_file, "--text", "late parcel", env=env)

    with ThreadPoolExecutor(3) as pool:
        first = list(pool.map(predict, range(3)))
    later = predict()
    assert {result.stdout for result in first} == {later.stdout}
    assert any("Compiling" in result.stderr for result in first) and later.stderr == ""


def test_kernels_run_where_no_cache_can_be_written(model_file, tmp_path):
    package = shutil.copytree(ROOT / "fasttext_app", tmp_path / "fasttext_app")
    for source in package.rglob("__init__.py"):  # A file in the way stops even the superuser.
        shutil.rmtree(source.with_name("__pycache__"), ignore_errors=True)
        source.with_name("__pycache__").touch()
    env = {"HOME": os.devnull, "XDG_CACHE_HOME": os.devnull, "NUMBA_CACHE_DIR": ""}
    result = python(MAIN, "predict", model_file, "--text", "late parcel", env=env, cwd=tmp_path)
    assert result.stdout.startswith("delivery") and "NUMBA_CACHE_DIR" in result.stderr
