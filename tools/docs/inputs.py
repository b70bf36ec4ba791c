"""The files that each page's examples read, made from the public data sets."""

import csv
import gzip
import json
import lzma
import random
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import fasttext_app
from tools.docs import ROOT

_HOSTILE = "anger", "annoyance", "disapproval", "disgust"
_SHARDS = 4
_STEPS = """[[step]]
model = "lid.176.ftz"
prefix = "lang_"
keep_above = { en = 0.65, de = 0.9, fr = 0.8 }

[[step]]
model = "quality.safetensors"
prefix = "quality_"
label = "hq"
keep_top = "50%"
by = "lang_label"
at_most = 150
"""


@dataclass(frozen=True)
class Inputs:
    data: Path  # The folder that `docs/benchmarks.md` describes.
    folder: Path
    rows: int | None = None  # The most to take from a large split, to make a test quick.

    def write_for(self, page: str) -> None:
        """A page with no data of its own gets a model that was trained on the sample."""
        (self.folder / "data/sample").mkdir(parents=True)
        for split in ("train", "test"):
            shutil.copy(ROOT / f"data/sample/{split}.txt", self.folder / "data/sample")
        WRITERS.get(page, Inputs.sample_model)(self)

    def sample_model(self) -> None:
        model = fasttext_app.train(ROOT / "data/sample/train.txt")
        model.save(self.folder / "model.safetensors")

    def tutorial(self) -> None:
        self._copy("banking77/train.csv", "banking77/test.csv")

    def tickets(self) -> None:
        seen: Counter[str] = Counter()
        few, pool = [], []
        for (label,), text in self._examples("banking77/train"):
            seen[label] += 1
            if seen[label] <= 10:
                few.append((text, label))
            else:
                pool.append((len(pool) + 1, text))
        self._csv("few.csv", ("text", "category"), few)
        self._csv("pool.csv", ("id", "text"), pool)
        self._copy("banking77/test.csv")

    def moderation(self) -> None:
        for name, split in (("comments.csv", "train"), ("test.csv", "test")):
            examples = self._examples(f"goemotions/{split}")
            rows = ([text, *(int(it in own) for it in _HOSTILE)] for own, text in examples)
            self._csv(name, ("text", *_HOSTILE), rows)

    def languages(self) -> None:
        self._splits("sib200_langid")
        self._copy("models/lid.176.ftz")

    def corpus(self) -> None:
        sources = {"sib200": "sib200_langid/test", "reddit": "goemotions/test"}
        rows = [
            {"source": source, "text": text}
            for source, split in sources.items()
            for _, text in self._examples(split)
        ]
        random.Random(0).shuffle(rows)
        (self.folder / "crawl").mkdir()
        for shard in range(_SHARDS):
            with gzip.open(
                self.folder / f"crawl/{shard:02}.jsonl.gz", "wt", encoding="utf-8"
            ) as to:
                to.writelines(
                    json.dumps(it, ensure_ascii=False) + "\n" for it in rows[shard::_SHARDS]
                )
        edited = [it for own, it in self._examples("sib200_langid/train") if own == ["eng_Latn"]]
        casual = [text for _, text in self._examples("goemotions/train")[: len(edited)]]
        for name, texts in (("edited.csv", edited), ("casual.csv", casual)):
            self._csv(name, ["text"], ([text] for text in texts))
        self._copy("models/lid.176.ftz")
        (self.folder / "steps.toml").write_text(_STEPS)
        shutil.copy(self.data / "emobank/train.csv", self.folder / "rated.csv")
        shutil.copy(self.data / "emobank/test.csv", self.folder / "rated-test.csv")

    def tagging(self) -> None:
        self._splits("tib_subjects")

    def from_fasttext(self) -> None:
        self._splits("cooking")

    def ship(self) -> None:
        self._copy("banking77/test.csv")
        model = fasttext_app.train(self.data / "banking77/train.csv")
        model.save(self.folder / "model.safetensors")

    def _lines(self, split: str) -> list[str]:
        with lzma.open(self.data / f"{split}.txt.xz", "rt", encoding="utf-8", newline="\n") as file:
            return list(islice(file, self.rows))

    def _examples(self, split: str) -> list[tuple[list[str], str]]:
        examples = []
        for words in map(str.split, self._lines(split)):
            labels = [word[9:] for word in words if word.startswith("__label__")]
            examples.append((labels, " ".join(words[len(labels) :])))
        return examples

    def _splits(self, name: str) -> None:
        for split in ("train", "test"):
            lines = self._lines(f"{name}/{split}")
            (self.folder / f"{split}.txt").write_text("".join(lines), "utf-8")

    def _csv(self, name: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        with (self.folder / name).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([header, *rows])

    def _copy(self, *names: str) -> None:
        for name in names:
            shutil.copyfile(self.data / name, self.folder / Path(name).name)


WRITERS: dict[str, Callable[[Inputs], None]] = {
    "docs/tutorial.md": Inputs.tutorial,
    "docs/labelling.md": Inputs.tickets,
    "docs/guides/tickets.md": Inputs.tickets,
    "docs/guides/moderation.md": Inputs.moderation,
    "docs/guides/languages.md": Inputs.languages,
    "docs/guides/corpus.md": Inputs.corpus,
    "docs/guides/tagging.md": Inputs.tagging,
    "docs/guides/from-fasttext.md": Inputs.from_fasttext,
    "docs/guides/ship.md": Inputs.ship,
}
