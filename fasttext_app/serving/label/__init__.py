"""The page on which a person labels texts."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Unpack

from fasttext_app.api.arguments import path_of
from fasttext_app.api.inputs import Data, reading_of
from fasttext_app.api.keywords import ExampleKeywords
from fasttext_app.api.labelling import LoopArguments
from fasttext_app.api.teaching import LabelNames, TeacherArguments
from fasttext_app.config import Config
from fasttext_app.serving import checked_address
from fasttext_app.storage.files import PathLike
from fasttext_app.storage.outputs import check_outputs, readers_of

if TYPE_CHECKING:
    from fasttext_app.training.callbacks import Observer


def label(
    pool: Data,
    *,
    out: PathLike,
    labelled: Data | None = None,
    label_names: LabelNames | None = None,
    teacher: PathLike | None = None,
    host: str = "127.0.0.1",
    port: int = 8000,
    allow_host: str | Sequence[str] | None = None,
    seed: int | None = None,
    threads: int | None = None,
    device: str | None = None,
    progress: "Observer | None" = None,
    ready: Callable[[str], None] | None = None,
    **reading: Unpack[ExampleKeywords],
) -> None:
    """Serve a page that asks for the labels of a pool's texts, until SIGTERM or Ctrl-C.

    Args:
        out: The answers' file: `.csv`, `.tsv` or `.jsonl`. If it exists, the work carries on.
        labelled: Other labelled rows. They are learned from, and are not copied to `out`.
        ready: Is called with the page's URL. The rest are those of `suggest` and `serve`.

    Example:
        >>> label("pool.txt", out="labels.csv", label_names=["billing", "delivery"], ready=print)
    """
    allowed = checked_address(host, port, allow_host, ready)
    from fasttext_app.labelling.answer_file import AnswerFile
    from fasttext_app.labelling.rows import without_ours
    from fasttext_app.labelling.session import Session
    from fasttext_app.serving import server
    from fasttext_app.serving.hosts import HostCheck
    from fasttext_app.serving.label.app import create_app

    path = path_of("out", out)
    config = Config.load(seed=seed, threads=threads, device=device)
    given = LoopArguments(TeacherArguments(teacher, pool, label_names), labelled, reading, config)
    check_outputs([path], given.paths())
    file = AnswerFile(path, readers_of(given.paths()), reading_of(reading).text_column)
    with server.listen(host, port) as listener:  # A port that is taken is refused before any work.
        loop = given.loop(progress, asked=list(map(without_ours, file.items)))
        with Session(loop, file, config.training.seed) as session, ThreadPoolExecutor(1) as thread:
            app = HostCheck(create_app(session, thread), host, allowed)
            server.run_app(app, listener, ready or (lambda url: None))
