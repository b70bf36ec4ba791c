"""What programs written against the first release rely on. It may grow, but nothing may go.

`interface` describes the installed code as facts about each name. The fixture is what it gave for
the released code, so never write the fixture again.
"""

import dataclasses
import inspect
import json
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx
import pandas as pd
import pytest
from typer.main import get_command
from typer.testing import CliRunner

import fasttext_app
import fasttext_app.compat
import fasttext_app.sklearn
from fasttext_app.cli import app
from tests.helpers import APP, FIXTURES, TEST, TRAIN, examples_of

READING = {
    "input_format": "csv",
    "text_column": "message",
    "label_column": "topic",
    "weight_column": None,
    "no_header": False,
    "label_separator": "|",
    "sheet": None,
    "encoding": "utf-8",
    "labels_file": None,
}
SETTINGS = {
    **{"tokenizer": "unicode", "vocab_size": 300, "tokenizer_model": None, "normalize": True},
    **{"lowercase": True, "max_words": 900, "min_word_count": 1, "oov_buckets": 9},
    **{"word_ngrams": 2, "char_ngrams": "2-3", "buckets": 999, "weighting": "tfidf"},
    **{"combiner": "sqrtn", "separate_chars": True, "ngram_dim": 0, "ngram_combiner": "mean"},
    **{"dim": 8, "loss": "softmax", "negatives": 5, "margin": False, "bias": True, "init": None},
    **{"epochs": 1, "lr": 1.0, "output_lr_scale": 0.01, "optimizer": "sgd", "batch_size": 1},
    **{"class_weights": "none", "metric": "precision", "patience": 3, "seed": 1, "prune": True},
    **{"precision": "float16", "device": "cpu", "engine": "numba", "threads": 1, "memory": "1GB"},
    **{"steps": None, "seconds": 0.2, "checkpoint_seconds": None, "merge_every": None},
}
FASTTEXT_ARGUMENTS = {  # In the order of `train_supervised`'s parameters.
    **{"input": str(TRAIN), "lr": 0.2, "dim": 8, "ws": 4, "epoch": 3, "minCount": 1},
    **{"minCountLabel": 0, "minn": 2, "maxn": 3, "neg": 6, "wordNgrams": 2, "loss": "ova"},
    **{"bucket": 999, "thread": 1, "lrUpdateRate": 99, "t": 0.01, "label": "__label__"},
    **{"verbose": 0, "pretrainedVectors": "", "seed": 7, "autotuneValidationFile": ""},
    **{"autotuneMetric": "f1", "autotunePredictions": 1, "autotuneDuration": 9},
    "autotuneModelSize": "",
}
NEEDS = "needs "  # The one kind of fact that may go, and may not be added.


def signature_facts(function):
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        name, kind = parameter.name, parameter.kind
        if kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if kind != parameter.KEYWORD_ONLY:
            yield f"{name} at {place}"
        if kind != parameter.POSITIONAL_ONLY:
            yield f"{name} by keyword"
        if parameter.default is parameter.empty:
            yield NEEDS + name
        else:
            yield f"{name} = {parameter.default!r}"


def member_facts(title, thing, names):
    """`names` are attributes of `thing`, and the functions among them have signatures."""
    members = {name: getattr(thing, name) for name in names}
    return {title: list(members)} | {
        f"{title}.{name}": list(signature_facts(member))
        for name, member in members.items()
        if inspect.isfunction(member) or inspect.ismethod(member)
    }


def object_facts(title, thing):
    inherited = {name for base in type(thing).__mro__ if is_sklearns(base) for name in vars(base)}
    names = [name for name in dir(thing) if name[0] != "_" and name not in inherited]
    facts = member_facts(title, thing, [name for name in names if hasattr(thing, name)])
    facts[title] += [
        name for name in ("__len__", "__contains__", "__getitem__") if name in dir(thing)
    ]
    if dataclasses.is_dataclass(thing):
        facts[title] += [f"field {field.name}" for field in dataclasses.fields(thing)]
    return facts


def is_sklearns(kind):
    return kind.__module__.startswith("sklearn.")


def keys_of(value, start=""):
    """The path of every key in a JSON value."""
    if isinstance(value, list):
        return sorted({key for item in value for key in keys_of(item, f"{start}[]")})
    if isinstance(value, dict):
        paths = {f"{start}.{key}": item for key, item in value.items()}
        return [key for path, item in paths.items() for key in (path, *keys_of(item, path))]
    return []


def python_facts():
    reports, facts = [], {}
    model = fasttext_app.train(TRAIN, progress=reports.append)
    evaluation, explanation = model.evaluate(TEST), model.explain("late parcel")
    classic = fasttext_app.compat.train_supervised(TRAIN, bucket=9, verbose=0)
    estimator = fasttext_app.sklearn.FastTextClassifier().fit(*examples_of(TRAIN))
    for module in (fasttext_app, fasttext_app.compat, fasttext_app.sklearn):
        facts |= member_facts(module.__name__, module, module.__all__)
    shared = [name for name in fasttext_app.compat.__all__ if name not in ("FastText", "install")]
    facts |= member_facts("compat.FastText", fasttext_app.compat.FastText, [*shared, "_FastText"])
    for title, thing in {
        "Model": model,
        "Prediction": model.predict("late parcel"),
        "Evaluation": evaluation,
        "Evaluation.labels": evaluation.labels["bug"],
        "Explanation": explanation,
        "Explanation.tokens": explanation.tokens[0],
        "progress": reports[0],
        "Ragged": fasttext_app.Ragged.from_lists([[1]]),
        "_FastText": classic,
        "_FastText.f": classic.f,
        "Meter": classic.get_meter(TEST),
        "FastTextClassifier": estimator,
    }.items():
        facts |= object_facts(title, thing)
    for kind in (fasttext_app.Prediction, fasttext_app.Evaluation, fasttext_app.Ragged):
        facts[f"{kind.__name__}()"] = list(signature_facts(kind))
    return facts | {
        "FastTextClassifier()": list(signature_facts(type(estimator))),
        "UserError": [base.__name__ for base in fasttext_app.UserError.__mro__],
        "Model.info()": keys_of(model.info()),
        "_FastText.test_label()": keys_of(classic.test_label(TEST)["__label__bug"]),
        "train_supervised()": [
            f"{name} = {getattr(classic, name)!r}"
            for name in FASTTEXT_ARGUMENTS
            if name not in ("input", "thread")
        ],
    }


def flag_facts(command):
    def parsed(*words):
        given = [word.partition("=")[0] for word in words]
        missing = [each for each in flags if each.required and each.opts[0] not in given]
        needed = [word for each in missing for word in (each.opts[0], "1")]
        return command.make_context(command.name, [*needed, *words, *["1"] * fewest]).params

    arguments = [each for each in command.params if each.param_type_name == "argument"]
    flags = [each for each in command.params if each.param_type_name == "option"]
    fewest = sum(each.required for each in arguments)
    for place, argument in enumerate(arguments):
        yield f"argument {place}"
        if argument.nargs == -1:
            yield f"argument {place} repeats"
        if argument.required:
            yield f"{NEEDS}argument {place}"
    for flag in flags:
        name = flag.opts[0]
        yield from flag.opts
        if flag.required:
            yield NEEDS + name
        elif not flag.is_flag and (default := parsed().get(flag.name)) not in (None, (), []):
            yield f"{name} = {default}"
        if flag.multiple:
            yield f"{name} repeats"
        if flag.is_flag:
            yield f"{name} takes no value"
            continue
        for value in ("2", "0.5", "auto"):
            with suppress(Exception):  # typer's releases raise different classes.
                parsed(f"{name}={value}")
                yield f"{name} parses {value}"


def invoke(*words):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def output_facts(model, folder):
    flawed, corpus = folder / "flawed.txt", folder / "corpus.jsonl"
    text = examples_of(TRAIN)[0][0]
    flawed.write_text(f"{TRAIN.read_text()}__label__bug {text}\n__label__delivery {text}\n" * 2)
    corpus.write_text('{"text": "late parcel"}\n')
    invoke("score", model, corpus, "--out", folder / "scored")
    weak = folder / "weak.safetensors"
    fasttext_app.train(TRAIN, buckets=1, max_words=1, oov_buckets=1).save(weak)
    printed = {
        "evaluate, better": invoke("evaluate", model, flawed, "--json", "--against", weak),
        "evaluate, worse": invoke("evaluate", weak, flawed, "--json", "--against", model),
        "check": invoke("check", flawed, "--test", TRAIN, "--json"),
        "explain --text": invoke("explain", model, "--text", "late parcel", "--json"),
        "explain --label": invoke("explain", model, "--label", "bug", "--json"),
        "info": invoke("info", model, "--json"),
        "predict": invoke("predict", model, corpus, "--format", "jsonl", "--keep", "text"),
        "score": (folder / "scored/corpus.jsonl").read_text(),
    }
    return {f"JSON of {name}": keys_of(json.loads(text)) for name, text in printed.items()}


def server_facts(model):
    requests = {
        "POST /predict": {"texts": ["late parcel"], "k": 1, "threshold": 0.0, "precision": None},
        "POST /explain": {"text": "late parcel", "label": "bug"},
        **dict.fromkeys(["GET /health", "GET /", "GET /docs"]),
    }
    command, facts = [*APP, "serve", model, "--port", "0"], {}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[-1]
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                for route, body in requests.items():
                    response = client.request(*route.split(), json=body)
                    facts[route] = [f"status {response.status_code}"]
                    if response.headers["content-type"] == "application/json":
                        facts[route] += keys_of(response.json())
                for route in ("/predict", "/explain"):
                    post = client.get("/openapi.json").json()["paths"][route]["post"]
                    schema = post["requestBody"]["content"]["application/json"]["schema"]
                    needed = [NEEDS + name for name in schema["required"]]
                    facts[f"request to {route}"] = [*schema["properties"], *needed]
                error = client.post("/predict", json={})
                facts["error response"] = [f"status {error.status_code}", *keys_of(error.json())]
        finally:
            process.kill()
    return facts


def interface(folder):
    model = Path(folder) / "model.safetensors"
    fasttext_app.train(TRAIN, valid=TEST).save(model)
    commands = get_command(app).commands
    facts = {f"fasttext-app {name}": list(flag_facts(commands[name])) for name in commands}
    return facts | python_facts() | output_facts(model, Path(folder)) | server_facts(model)


def breaks(released, current):
    found = []
    for name, facts in released.items():
        if name not in current:
            found.append(f"{name} is gone")
            continue
        lost, added = set(facts) - set(current[name]), set(current[name]) - set(facts)
        found += [f"{name} lost: {fact}" for fact in sorted(lost) if not fact.startswith(NEEDS)]
        found += [f"{name} now {fact}" for fact in sorted(added) if fact.startswith(NEEDS)]
    return found


def test_nothing_that_was_released_has_gone(tmp_path):
    released = json.loads((FIXTURES / "interface-v1.json").read_text("utf-8"))
    assert sorted(breaks(released, interface(tmp_path))) == [
        # With neither, it still measures P@1. A threshold alone is now as in `predict`.
        "Model.evaluate lost: k = 1",
        "Model.evaluate lost: threshold = 0.0",
        "fasttext-app evaluate lost: --k = 1",
        "fasttext-app evaluate lost: --threshold = 0.0",
        # A sound model loads as it did, and a damaged one is refused.
        "fasttext_app.load lost: verify = False",
    ]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda text, k=1, more=0, *, most=0: None, []),
        (lambda text="", k=1: None, []),
        (lambda text, k=2: None, ["f lost: k = 1"]),
        (lambda text, *, k=1: None, ["f lost: k at 1"]),
        (lambda text, /, k=1: None, ["f lost: text by keyword"]),
        (lambda text, k=1, *, more: None, ["f now needs more"]),
    ],
)
def test_a_loss_is_a_break_and_an_addition_is_not(function, expected):
    released = {"f": list(signature_facts(lambda text, k=1: None))}
    assert breaks(released, {"f": list(signature_facts(function))}) == expected
    assert breaks(released, {}) == ["f is gone"]


def test_the_released_keywords_are_accepted(tmp_path):
    texts, labels = examples_of(TRAIN)
    frame, path = pd.DataFrame({"message": texts, "topic": labels}), tmp_path / "in.data"
    frame.to_csv(path, index=False)
    for job in (fasttext_app.train, fasttext_app.tune):
        model = job(path, **READING, **SETTINGS)
        stored = model.info()["settings"]
        assert (stored["dim"], stored["buckets"], stored["seed"]) == (8, 999, 1)
    fasttext_app.prepare(path, out=tmp_path / "prepared", **READING, **SETTINGS)
    assert model.evaluate(tmp_path / "prepared").examples == len(texts)
    assert model.evaluate(path, **READING).examples == len(texts)
    for method in (model.predict, model.probabilities, model.embed):
        assert len(method(frame, **READING)) == len(texts)


def test_fasttexts_arguments_are_accepted(tmp_path):
    train = fasttext_app.compat.train_supervised
    for model in (train(*FASTTEXT_ARGUMENTS.values()), train(**FASTTEXT_ARGUMENTS)):
        assert {name: getattr(model, name) for name in FASTTEXT_ARGUMENTS} == FASTTEXT_ARGUMENTS
    aliases = {"min_count": 2, "word_ngrams": 3, "lr_update_rate": 4, "label_prefix": "__l"}
    model = train(TRAIN, bucket=9, verbose=0, pretrained_vectors="", **aliases)
    assert (model.minCount, model.wordNgrams, model.lrUpdateRate, model.label) == (2, 3, 4, "__l")


def test_fasttexts_commands_are_accepted(tmp_path):
    flags = [
        word
        for name, value in FASTTEXT_ARGUMENTS.items()
        if not name.startswith("autotune")
        for word in (f"-{name}", value)
    ]
    flags += ["-autotune-validation", "", "-autotune-duration", 9, "-autotune-metric", "f1"]
    flags += ["-autotune-predictions", 1, "-autotune-modelsize", "", "-saveOutput"]
    prefix = tmp_path / "m"
    invoke("classic", "supervised", *flags, "-output", prefix)
    shrinking = "-cutoff", 300, "-dsub", 2, "-qnorm", "-retrain", "-epoch", 1, "-lr", 0.1
    invoke("classic", "quantize", "-input", TRAIN, "-output", prefix, *shrinking)
    assert {path.suffix for path in tmp_path.iterdir()} == {".bin", ".vec", ".output", ".ftz"}
    for command in ("test", "test-label", "predict", "predict-prob"):
        assert invoke("classic", command, f"{prefix}.ftz", TEST, 2, 0.0)
