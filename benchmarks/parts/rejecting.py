"""None of these: texts that are out of a model's scope.

The rule's power of 2 was chosen on validation splits. Cutting the precisions in sureness was chosen
with sofmattress in view. Bank questions use few words that film reviews lack, so they are hardest.
"""

import csv
import json

from benchmarks.harness import OURS, run
from benchmarks.parts.probabilities import write_csv
from benchmarks.sets.texts import examples

NONE = "NO_NODES_DETECTED"  # sofmattress's label for a query that is out of scope.


def _rejected(bench, model, texts):
    """The percentage of the texts that get no label."""
    path = write_csv(bench.scratch / "texts.csv", ["text"], [[text] for text in texts])
    lines = run(*OURS, "predict", model, path, "--format", "jsonl").output.splitlines()
    return 100 * sum(not json.loads(line)["labels"] for line in lines) / len(lines)


def _texts(bench, name, split="test"):
    return examples(bench.split(name, split))[1]


def _by_share(bench, model):
    run(*OURS, "train", bench.split("clinc150", "train"), "--reject", "5%", "--out", model)
    strays = _rejected(bench, model, _texts(bench, "clinc150", "out_of_scope"))
    bench.check("clinc150: out of scope, rejected, %", strays, at_least=78)
    own = _rejected(bench, model, _texts(bench, "clinc150"))
    bench.check("clinc150: test texts, rejected, %", own, at_most=7)

    run(*OURS, "train", bench.split("imdb", "train"), "--reject", "5%", "--out", model)
    labels, texts = examples(bench.split("sib200_langid", "test"))
    foreign = [text for own, text in zip(labels, texts, strict=True) if "deu_Latn" in own]
    for name, others in (("cooking questions", _texts(bench, "cooking")), ("German", foreign)):
        bench.check(f"imdb: {name}, rejected, %", _rejected(bench, model, others), at_least=75)
    questions = _rejected(bench, model, _texts(bench, "banking77"))
    bench.target("imdb: bank questions, rejected, %", questions)
    own = _rejected(bench, model, _texts(bench, "imdb")[::5])
    bench.check("imdb: test texts, rejected, %", own, at_most=7)


def _by_strays(bench, model):
    with (bench.data / "sofmattress/test.csv").open(encoding="utf-8", newline="") as stream:
        header, *rows = csv.reader(stream)
    halves = [write_csv(bench.scratch / f"half{at}.csv", header, rows[at::2]) for at in (0, 1)]
    train = bench.data / "sofmattress/train.csv"
    for name, (valid, test) in {"odd": halves, "even": halves[::-1]}.items():
        run(*OURS, "train", train, "--valid", valid, "--none-label", NONE, "--out", model)
        flags = "--none-label", NONE, "--precision", "0.8"
        answers = bench.evaluate(model, test, *flags)["answers"]
        what = f"sofmattress, {name} rows"
        bench.check(f"{what}: right, %", 100 * answers["precision"], at_least=76)
        bench.check(f"{what}: answered, %", 100 * answers["answered"], at_least=15)


def rejecting(bench):
    """--reject 5% with no strays, and --precision 0.8 with half of a test split as --valid"""
    model = bench.scratch / "model.safetensors"
    _by_share(bench, model)
    _by_strays(bench, model)
