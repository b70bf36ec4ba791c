"""Running a graph as a user would, and texts that are hard for it."""

import json
import unicodedata

import numpy as np
import onnxruntime

from tests.helpers import TEST, examples_of

TEXTS = [
    *examples_of(TEST)[0][:12],
    "",
    " \t ",
    "?",
    "Où est MON colis ? 我的包裹在哪里 Где моя посылка 😀 أين طردي พัสดุอยู่ไหน",
    "Don’t “charge” ‘my’ ｃａｒｄ İ ẞ Ⱥ \U00010400",
    "late\u00a0parcel\vcard\0refund\rnow\fplease",
    "par\u00adcel cafe\u200b\u0301 ❤\ufe0f 👩\u200d💻 می\u200cخواهم \u1100\u2060\u1161",
    "__label__delivery my __label__unknown card __label__",
    "my card </s> late parcel",
    "card " * 300 + "x" * 300,
]


def session_of(model):
    """`model` is a path, or a graph's bytes."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options)


def metadata_of(session):
    stored = session.get_modelmeta().custom_metadata_map
    return {key: json.loads(value) for key, value in stored.items()}


def padded(rows):
    width = max(map(len, rows), default=0)
    data = b"".join(row.ljust(width, b"\0") for row in rows)
    return np.frombuffer(data, np.uint8).reshape(len(rows), width)


def outputs_of(session, texts, number=0):
    if metadata_of(session)["normalize"]:
        texts = [unicodedata.normalize("NFKC", text) for text in texts]
    return session.run(None, {"text": padded([text.encode() for text in texts])})[number]
