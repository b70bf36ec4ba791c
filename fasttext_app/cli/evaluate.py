import json
from dataclasses import asdict

from fasttext_app.cli import groups, options


@groups.takes(reading=groups.EXAMPLES)
def evaluate(
    model: options.ModelFile,
    inputs: options.Labelled,
    k: options.K = 1,
    threshold: options.Threshold = 0.0,
    as_json: options.Json = False,
    device: options.Device = None,
    threads: options.Threads = None,
    *,
    reading: groups.Flags,
) -> None:
    """Measure a model's precision, recall and F1 on labelled text."""
    from fasttext_app import api

    scores = api.load(model, device=device).evaluate(
        inputs, k=k, threshold=threshold, threads=threads, **reading
    )
    if as_json:
        print(json.dumps(asdict(scores)))
        return
    at = "all" if k == -1 else k
    print(f"{'examples':<10}{scores.examples}")
    print(f"{f'P@{at}':<10}{scores.precision_at_k:.4f}")
    print(f"{f'R@{at}':<10}{scores.recall_at_k:.4f}")
    print(f"{'macro F1':<10}{scores.macro_f1:.4f}")
