"""The files that each page tells its reader to download or save, made from local copies."""

import csv
import lzma
import math
import re
import shutil
import tarfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import fasttext_app
from tools.docs import ROOT

_EMOTIONS = {"anger": "2", "annoyance": "3", "disapproval": "10", "disgust": "11"}
_OTHER_EMOTION = "27"  # No page tells the others apart.


@dataclass(frozen=True)
class Inputs:
    data: Path  # The folder that `docs/benchmarks.md` describes.
    folder: Path
    rows: int | None = None  # The most to take from a large split, to make a test quick.

    def write_for(self, page: str) -> None:
        """A page with no data of its own gets a model that was trained on the sample."""
        (self.folder / "data/sample").mkdir(parents=True)
        for name in ("train.txt", "test.txt", "tickets.csv", "inbox.csv"):
            shutil.copy(ROOT / "data/sample" / name, self.folder / "data/sample")
        WRITERS.get(page, Inputs.sample_model)(self)

    def sample_model(self) -> None:
        model = fasttext_app.train(ROOT / "data/sample/train.txt")
        model.save(self.folder / "model.safetensors")

    def banking77(self) -> None:
        self._copy("banking77/train.csv", "banking77/test.csv")

    def goemotions(self) -> None:
        """Its publisher's rows have a text, the numbers of its labels, and an id."""
        for split in ("train", "test"):
            rows = (
                (text, ",".join(_EMOTIONS.get(label, _OTHER_EMOTION) for label in labels), "id")
                for labels, text in self._examples(f"goemotions/{split}")
            )
            self._tsv(f"{split}.tsv", rows)

    def languages(self) -> None:
        """SIB-200's repository has a folder for each language, with each text in column 3."""
        for split in ("train", "test"):
            by_language = defaultdict(list)
            for (language,), text in self._examples(f"sib200_langid/{split}"):
                by_language[language].append(("0", "topic", text))
            for language, rows in by_language.items():
                name = f"sib-200/data/annotated/{language}/{split}.tsv"
                self._tsv(name, [("index_id", "category", "text"), *rows])
        self._copy("models/lid.176.ftz")

    def corpus(self) -> None:
        self.languages()
        self.goemotions()
        page = (ROOT / "docs/guides/corpus.md").read_text("utf-8")
        (recipe,) = re.findall(r"```toml\n(.*?)```", page, re.S)
        (self.folder / "steps.toml").write_text(recipe, "utf-8")

    def cooking_archive(self) -> None:
        with tarfile.open(self.data / "cooking/cooking.stackexchange.tar.gz") as archive:
            member = archive.extractfile("cooking.stackexchange.txt")
            assert member
            content = b"".join(islice(member, self.rows))
        (self.folder / "cooking.stackexchange.txt").write_bytes(content)

    def cooking_splits(self) -> None:
        for split in ("train", "test"):
            lines = self._lines(f"cooking/{split}")
            (self.folder / f"{split}.txt").write_text("".join(lines), "utf-8")

    def ship(self) -> None:
        self._copy("banking77/test.csv")
        model = fasttext_app.train(self.data / "banking77/train.csv")
        model.save(self.folder / "model.safetensors")

    def _lines(self, split: str) -> list[str]:
        """They are taken evenly, since a split may be sorted by label."""
        with lzma.open(self.data / f"{split}.txt.xz", "rt", encoding="utf-8", newline="\n") as file:
            lines = list(file)
        step = math.ceil(len(lines) / self.rows) if self.rows else 1
        return lines[::step]

    def _examples(self, split: str) -> list[tuple[list[str], str]]:
        examples = []
        for words in map(str.split, self._lines(split)):
            labels = [word[9:] for word in words if word.startswith("__label__")]
            examples.append((labels, " ".join(words[len(labels) :])))
        return examples

    def _tsv(self, name: str, rows: Iterable[Sequence[str]]) -> None:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter="\t", lineterminator="\n").writerows(rows)

    def _copy(self, *names: str) -> None:
        for name in names:
            shutil.copyfile(self.data / name, self.folder / Path(name).name)


WRITERS: dict[str, Callable[[Inputs], None]] = {
    "docs/tutorial.md": Inputs.banking77,
    "docs/guides/tickets.md": Inputs.banking77,
    "docs/guides/moderation.md": Inputs.goemotions,
    "docs/guides/languages.md": Inputs.languages,
    "docs/guides/corpus.md": Inputs.corpus,
    "docs/guides/tagging.md": Inputs.cooking_splits,
    "docs/guides/from-fasttext.md": Inputs.cooking_archive,
    "docs/guides/ship.md": Inputs.ship,
}
