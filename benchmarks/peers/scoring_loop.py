"""What people write around fastText to score a corpus: `LIBRARY MODEL SHARD... OUT`.

It runs in two processes. MODEL may be a recipe, whose steps have a `model`, a `prefix`, and a
`label` with its `keep_above`.
"""

import importlib
import json
import multiprocessing
import sys
import tomllib
from pathlib import Path

fasttext = importlib.import_module(sys.argv[1])
given, *shards, folder = map(Path, sys.argv[2:])
steps = tomllib.loads(given.read_text())["step"] if given.suffix == ".toml" else [{"model": given}]
models = [fasttext.load_model(str(step["model"])) for step in steps]  # The processes share them.


def score(shard):
    with shard.open() as rows, (folder / shard.name).open("w") as out:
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
    folder.mkdir(exist_ok=True)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        pool.map(score, shards, chunksize=1)
