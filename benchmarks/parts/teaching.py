"""Learning from a teacher, beside SetFit, model2vec and that teacher under a linear head.

"Few" is the first rows of each label. The pool is the training split without its labels, and no
peer sees it. tweets and senses played no part in choosing the method.
"""

import json
import shutil
import sys
from collections import Counter
from statistics import mean

from huggingface_hub import snapshot_download

from benchmarks.harness import OURS, run
from benchmarks.sets.cutting import written
from benchmarks.sets.few_labels import transfers_11, trec_6
from benchmarks.sets.nltk import polarity, subjectivity, tweets
from benchmarks.sets.texts import examples, lines_of, write_lines
from benchmarks.sets.unseen import senses

TEACHER = "sentence-transformers/all-MiniLM-L6-v2"
WAYS = "few and a pool", "few, no pool", "names and a pool", "all labels"
LEAST_P1 = {"banking77": (86.5, 77.3, 68, 92.6), "clinc150": (90.5, 86.0, 75, 94.0)}
# It prints the texts that a loaded model labels in a second, each seen for the first time.
LABELLING = """
import sys, time, fasttext_app
model = fasttext_app.load(sys.argv[1])
texts = [line.split(" ", 1)[1] for line in open(sys.argv[2], encoding="utf-8")]
model.predict([f"warm {number}" for number in range(len(texts))])
start = time.perf_counter()
model.predict(texts)
print(len(texts) / (time.perf_counter() - start))
"""


def _few(train, count):
    """The first so many rows of each label."""
    seen, rows = Counter(), []
    for line in lines_of(train):
        seen[label := line.split()[0]] += 1
        if seen[label] <= count:
            rows.append(line)
    return write_lines(train.with_name("few.txt"), rows)


class Task:
    def __init__(self, bench, name, count):
        self.bench = bench
        self.train, self.test = bench.split(name, "train"), bench.split(name, "test")
        self.few = _few(self.train, count)
        self.pool = write_lines(self.train.with_name("pool.txt"), examples(self.train)[1])
        self.model = bench.scratch / "student.safetensors"
        self.cache = bench.scratch / "teachers"
        self.ways = {
            "plain": [self.few],
            "teacher": [self.few, "--teacher", TEACHER],
            "pool": [self.few, "--teacher", TEACHER, "--unlabelled", self.pool],
        }

    def student(self, *arguments, cached=True):
        """P@1 and the seconds to train. The teacher's outputs may be `cached` from earlier runs."""

        def forget():
            if not cached:
                shutil.rmtree(self.cache, ignore_errors=True)

        app = "env", f"FASTTEXT_APP_CACHE={self.cache}", *OURS
        training = self.bench.best(*app, "train", *arguments, "--out", self.model, before=forget)
        return {"p1": self.bench.accuracy(self.model, self.test), "seconds": training.seconds}

    def rate(self):
        """The last student's texts a second, on the test split as a list."""
        return float(self.bench.best(sys.executable, "-c", LABELLING, self.model, self.test).output)

    def peer(self, kind):
        command = self.bench.program("few_shot", None if kind == "frozen" else kind)
        arguments = kind, TEACHER, self.bench.scratch / kind, self.few, self.test
        return json.loads(run(*command, *arguments).output.splitlines()[-1])

    def contest(self, *peers, cached=True):
        """The student with a pool is trained last, so it is the one in `self.model`."""
        results = {way: self.student(*own, cached=cached) for way, own in self.ways.items()}
        results["pool"]["rate"] = self.rate()
        results |= {kind: self.peer(kind) for kind in peers}
        cells = (f"{who} {own['p1']:.1f} in {own['seconds']:.1f} s" for who, own in results.items())
        print(f"  {self.train.parent.name}: {'; '.join(cells)}")
        return results


def few_labels(bench):
    """Eight rows a label and all-MiniLM-L6-v2, beside SetFit on the same transformer

    The sets have few labels, so that SetFit trains in minutes on two cores. Each time includes
    importing and loading the transformer. Ours also includes its pass over the pool.
    """
    snapshot_download(TEACHER, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    results = {}
    for name in written(bench, transfers_11, trec_6, tweets):
        task = Task(bench, name, 8)
        sizes = {"rows": len(lines_of(task.few)), "pool_texts": len(lines_of(task.pool))}
        results[name] = sizes | task.contest("setfit", cached=False)
    return results


def _speed(bench, task, results):
    """The cache is full, so training again costs all but the teacher's own pass."""
    rest = task.student(*task.ways["pool"])["seconds"]
    ours, teacher, static = (results[who]["rate"] for who in ("pool", "frozen", "model2vec"))
    note = f"{ours:,.0f} texts a second; the teacher {teacher:,.0f}, model2vec {static:,.0f}"
    bench.target("student over teacher, speed", ours / teacher, note)
    own_pass = len(lines_of(task.pool)) / teacher
    note = f"{rest:.1f} s against {own_pass:.1f} s"
    bench.target("teaching over the teacher's pass", rest / own_pass, note)


def _intents(bench, name):
    task = Task(bench, name, 10)
    results = task.contest("frozen", "model2vec")
    if name == "banking77":
        _speed(bench, task, results)
    labels = sorted({own[0] for own in examples(task.few)[0]})
    names = write_lines(task.pool.with_name("names.txt"), labels)
    named = task.student("--teacher", TEACHER, "--unlabelled", task.pool, "--label-names", names)
    students = (
        results["pool"],
        results["teacher"],
        named,
        task.student(task.train, "--teacher", TEACHER),
    )
    for way, student, least in zip(WAYS, students, LEAST_P1[name], strict=True):
        bench.check(f"{name}: {way}", student["p1"], at_least=least)


def teaching(bench):
    """Each way to learn from all-MiniLM-L6-v2, beside model2vec and the frozen teacher

    banking77 and clinc150 have 10 rows a label, and the other sets 50.
    """
    for name in LEAST_P1:
        _intents(bench, name)
    leads = []
    gains = {}
    for name in written(bench, trec_6, polarity, subjectivity, tweets, senses):
        results = Task(bench, name, 50).contest("frozen", "model2vec")
        leads.append(results["pool"]["p1"] - results["frozen"]["p1"])
        gains[name] = results["teacher"]["p1"] - results["plain"]["p1"]
    least = min(gains, key=gains.get)
    bench.check("others, a pool: over the frozen teacher", mean(leads), at_least=3)
    bench.target("others, no pool: mean gain", mean(gains.values()))
    bench.check("others, no pool: least gain", gains[least], at_least=-0.5, note=least)
