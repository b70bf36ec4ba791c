"""What people write around fastText to score a corpus: `MODEL FOLDER OUT`, in two processes.

MODEL may be a recipe, whose steps have a `model`, a `prefix`, and a `label` with its `keep_above`.
"""

import json
import multiprocessing
import sys
import tomllib
from pathlib import Path

import fasttext

given = Path(sys.argv[1])
steps = tomllib.loads(given.read_text())["step"] if given.suffix == ".toml" else [{"model": given}]
models = [fasttext.load_model(str(step["model"])) for step in steps]  # The processes share them.


def score(shard):
    with shard.open() as rows, Path(sys.argv[3], shard.name).open("w") as out:
        for line in rows:
            row = json.loads(line)
            texts = [row["text"].replace("\n", " ")]
            for step, model in zip(steps, models, strict=True):
                labels, probabilities = model.predict(texts)
                label, probability = labels[0][0], float(probabilities[0][0])
                is_wanted = label == f"__label__{step.get('label')}"
                if "keep_above" in step and not (is_wanted and probability >= step["keep_above"]):
                    break
                prefix = step.get("prefix", "")
                row[f"{prefix}label"], row[f"{prefix}probability"] = label, probability
            else:
                out.write(json.dumps(row) + "\n")


if __name__ == "__main__":
    Path(sys.argv[3]).mkdir()
    with multiprocessing.get_context("fork").Pool(2) as pool:
        pool.map(score, sorted(Path(sys.argv[2]).iterdir()), chunksize=1)
