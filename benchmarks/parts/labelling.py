"""Choosing what to label, with the true labels standing in for the person.

`suggest` chooses in rounds of 40. Each figure is the mean of three seeds, on a pool of 5,000 texts.
A teacher also labels the rest of the pool. banking77 has the teacher, its whole pool and one seed.
Its `llm_answers.csv` is its test split as a GPT model labelled it (Stogiannidis et al. 2023).
"""

import csv
import os
import random
import shutil
import subprocess
from statistics import mean, median

import fasttext_app
from benchmarks.harness import OURS
from benchmarks.parts.teaching import TEACHER
from benchmarks.peers.chat_mock import ChatMock
from benchmarks.render.markdown import table
from benchmarks.sets.texts import examples, write_lines

ROUND = 40
SEEDS = 3
SIZES = (200, 800)
POOL_TEXTS = 5000  # Of each set besides banking77, so that the teacher's part takes minutes.
WITHOUT_TEACHER = ("clinc150", "cooking", "goemotions", "imdb", "zh_waimai")
WITH_TEACHER = ("clinc150", "goemotions")
# From a key to the frame that shows the next text.
KEY_TO_TEXT = """() => { window.waited = new Promise((resolve) => {
    addEventListener("keydown", (key) => {
        const shown = () => requestAnimationFrame(() => resolve(performance.now() - key.timeStamp));
        new MutationObserver(shown).observe(document.getElementById("text"), { childList: true });
    }, { once: true });
}) }"""


class Simulation:
    def __init__(self, bench, name, teacher, pool_texts=None):
        labels, texts = examples(bench.split(name, "train"))
        self.truth = dict(zip(texts[:pool_texts], labels, strict=False))
        self.pool = list(self.truth)
        self.test = bench.split(name, "test")
        self.teacher = teacher

    def chosen(self, count, seed):
        texts = []
        while len(texts) < count:
            labelled = (texts, [self.truth[text] for text in texts]) if texts else None
            options = {"teacher": self.teacher, "seed": seed, "labels_as_written": True}
            rows = fasttext_app.suggest(self.pool, labelled=labelled, count=ROUND, **options)
            texts += [row["text"] for row in rows]
        return texts

    def score(self, texts):
        """P@1 of a model of these rows. A teacher labels the rest of the pool."""
        options = {"teacher": self.teacher, "unlabelled": self.pool} if self.teacher else {}
        labels = [self.truth[text] for text in texts]
        model = fasttext_app.train(texts, labels, labels_as_written=True, **options)
        return 100 * model.evaluate(self.test).precision_at_k

    def means(self):
        """At each size, the mean P@1 of random rows and that of chosen ones."""
        drawn = [random.Random(seed).sample(self.pool, max(SIZES)) for seed in range(SEEDS)]
        chosen = [self.chosen(max(SIZES), seed) for seed in range(SEEDS)]
        return [
            [mean(self.score(texts[:size]) for texts in runs) for runs in (drawn, chosen)]
            for size in SIZES
        ]


def _banking(bench):
    simulation = Simulation(bench, "banking77", TEACHER)
    texts = simulation.chosen(770, seed=0)
    for count, least in ((385, 86), (770, 90)):
        bench.check(f"banking77, {count} rows", simulation.score(texts[:count]), at_least=least)


def _replayed(bench):
    """The even rows are the pool. The odd ones test, by the labels that people gave them."""
    with (bench.data / "banking77/llm_answers.csv").open(encoding="utf-8", newline="") as file:
        answers = {row["text"]: row["answer"] for row in csv.DictReader(file)}
    with (bench.data / "banking77/test.csv").open(encoding="utf-8", newline="") as file:
        truth = {row["text"].strip(): row["category"] for row in csv.DictReader(file)}
    pool, test = list(answers)[::2], list(answers)[1::2]
    with ChatMock(answers) as mock:
        options = {"llm": mock.url, "llm_model": "replayed", "llm_rows": 400, "teacher": TEACHER}
        names = sorted(set(truth.values()))
        model = fasttext_app.train(unlabelled=pool, label_names=names, **options)
    accuracy, agreement = (
        100 * model.evaluate(test, labels).precision_at_k
        for labels in ([truth[text.strip()] for text in test], [answers[text] for text in test])
    )
    note = f"agreement with the language model {agreement:.1f}"
    bench.target("400 replayed answers", accuracy, note)


def _others(bench):
    rows = []
    gains = {}
    for teacher, names in ((None, WITHOUT_TEACHER), (TEACHER, WITH_TEACHER)):
        for name in names:
            title = f"{name}, teacher" if teacher else name
            means = Simulation(bench, name, teacher, POOL_TEXTS).means()
            rows.append([title, *(f"{figure:.1f}" for pair in means for figure in pair)])
            for size, (drawn, chosen) in zip(SIZES, means, strict=True):
                gains[f"{title}, {size} rows"] = chosen - drawn
    least = min(gains, key=gains.get)
    header = ["set", *(f"{size} {way}" for size in SIZES for way in ("at random", "chosen"))]
    print(table(header, rows))
    bench.check("others: mean gain over random rows", mean(gains.values()), at_least=2)
    bench.check("others: least gain", gains[least], at_least=-1, note=least)


def labelling(bench):
    """Choosing what to label, beside labelling at random"""
    os.environ.setdefault("FASTTEXT_APP_CACHE", str(bench.scratch / "teachers"))
    _others(bench)
    _banking(bench)
    _replayed(bench)


def labelling_page(bench):
    """The labelling page in Chromium, with a pool of 100,000 texts"""
    from playwright.sync_api import sync_playwright

    labels, texts = examples(bench.split("banking77", "train"))
    endings = "please thanks today again urgently now sorry cheers regards hello"
    pool = [f"{text} {ending}" for ending in endings.split() for text in texts[:10_000]]
    names = write_lines(bench.scratch / "names.txt", sorted({own[0] for own in labels}))
    flags = ["--out", bench.scratch / "labels.csv", "--label-names", names, "--port", "0"]
    command = [*OURS, "label", write_lines(bench.scratch / "pool.txt", pool), "--quiet", *flags]
    waits = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            with sync_playwright() as driver:
                page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
                page.goto(server.stdout.readline().split()[-1])
                page.wait_for_selector("#options li")
                for _ in range(200):  # With no pause, so that it is training all the time.
                    page.evaluate(KEY_TO_TEXT)
                    page.keyboard.press("Enter")
                    waits.append(page.evaluate("waited"))
        finally:
            server.terminate()
    what = "key to next text, 95th percentile, ms"
    note = f"median {median(waits):.0f}, longest {max(waits):.0f}"
    bench.target(what, sorted(waits)[189], note)
