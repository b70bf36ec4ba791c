"""The peers that learn from a transformer: `frozen|model2vec|setfit TEACHER FOLDER TRAIN TEST`.

It prints P@1, the seconds to import, load and train, and the texts that it then labels in a second.
FOLDER is for the peer's own files.
"""

import json
import sys
import time
from pathlib import Path

from benchmarks.sets.texts import examples


def frozen(teacher, folder, texts, labels):
    """The teacher's embeddings, under cross-validated logistic regression."""
    from sentence_transformers import SentenceTransformer
    from sklearn.linear_model import LogisticRegressionCV

    encoder = SentenceTransformer(teacher, device="cpu")
    head = LogisticRegressionCV(Cs=[3, 30, 300], max_iter=300).fit(encoder.encode(texts), labels)
    return lambda texts: head.predict(encoder.encode(texts))


def model2vec(teacher, folder, texts, labels):
    """It is distilled once, and its classifier is trained with the defaults."""
    from model2vec.distill import distill
    from model2vec.train import StaticModelForClassification

    if not Path(folder).exists():
        distill(teacher, pca_dims=256, device="cpu").save_pretrained(folder)
    classifier = StaticModelForClassification.from_pretrained(folder)
    classifier.fit(texts, labels, device="cpu")
    return classifier.to_pipeline().predict


def setfit(teacher, folder, texts, labels):
    """Each text is in 20 like and 20 unlike pairs. The rest is SetFit's defaults.

    Those are one epoch in batches of 16, a rate of 2e-5, and logistic regression as the head.
    """
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    names = sorted(set(labels))
    rows = Dataset.from_dict({"text": texts, "label": [names.index(each) for each in labels]})
    model = SetFitModel.from_pretrained(teacher, labels=names, device="cpu")
    arguments = TrainingArguments(folder, num_iterations=20, save_strategy="no", report_to="none")
    Trainer(model=model, args=arguments, train_dataset=rows).train()
    return model.predict


def main(kind, teacher, folder, train, test):
    started = time.perf_counter()
    labels, texts = examples(Path(train))
    fit = {"frozen": frozen, "model2vec": model2vec, "setfit": setfit}[kind]
    predict = fit(teacher, folder, texts, [own[0] for own in labels])
    seconds = time.perf_counter() - started

    labels, texts = examples(Path(test))
    started = time.perf_counter()
    answers = predict(texts)
    rate = len(texts) / (time.perf_counter() - started)
    right = sum(answer in own for answer, own in zip(answers, labels, strict=True))
    print("\n" + json.dumps({"p1": 100 * right / len(labels), "seconds": seconds, "rate": rate}))


if __name__ == "__main__":
    main(*sys.argv[1:])
