"""fastText's command line. Its flags take one dash, so they are parsed by `compat`, not typer."""

from typing import Annotated

from typer import Argument

from fasttext_app.cli import console, options
from fasttext_app.errors import UserError

_WRITING = ("supervised", "quantize")
_SCORING = ("test", "test-label", "predict", "predict-prob")
_PRINTING = ("print-word-vectors", "print-sentence-vectors")


class Command(options.Command):
    # The words after fastText's command are passed on unparsed, so `-thread` is not read as `-h`.
    allow_interspersed_args = False


def classic(
    words: Annotated[list[str] | None, Argument(metavar="COMMAND ...", show_default=False)] = None,
) -> None:
    """Run fastText's commands, with its flags and output formats.

    supervised -input FILE -output PREFIX
        -lr 0.1 -dim 100 -epoch 5 -wordNgrams 1 -minn 0 -maxn 0
        -bucket 2000000 -minCount 1 -minCountLabel 0 -label __label__
        -loss softmax|ova|hs|ns -neg 5 -thread 12 -seed 0 -verbose 2
        -pretrainedVectors FILE -saveOutput
        -autotune-validation FILE -autotune-duration 300 -autotune-metric f1
        -autotune-predictions 1 -autotune-modelsize SIZE
    quantize -output PREFIX
        -cutoff 0 -dsub 2 -qnorm -qout -retrain -input FILE -epoch 5 -lr 0.05
    test | test-label | predict | predict-prob MODEL FILE [K] [THRESHOLD]
    print-word-vectors | print-sentence-vectors MODEL
    """
    from fasttext_app.compat.FastText import UNSUPERVISED

    command, *rest = words or [""]
    if command in _WRITING:
        _write(command, rest)
    elif command in _SCORING + _PRINTING:
        _run(command, rest)
    elif command in ("skipgram", "cbow"):
        raise UserError(UNSUPERVISED)
    else:
        fault = f"classic has no command {command!r}" if command else "classic needs a command"
        raise UserError(f"{fault}. Use one of {', '.join(_WRITING + _SCORING + _PRINTING)}.")


def _write(command: str, words: list[str]) -> None:
    from fasttext_app.compat import commands
    from fasttext_app.compat.arguments import parse_command_line

    flags = parse_command_line(command, words)
    if not flags.arguments.verbose:
        console.be_quiet()
    with console.progress_bar() as observe:
        job = commands.supervised if command == "supervised" else commands.quantize
        job(flags, observe if flags.arguments.verbose > 1 else None)


def _run(command: str, words: list[str]) -> None:
    from fasttext_app.compat import commands, load_model
    from fasttext_app.compat.arguments import parsed

    if command in _PRINTING:
        if len(words) != 1:
            raise UserError(f"{command} takes a MODEL, and reads standard input.")
        by_word = command == "print-word-vectors"
        vectors = commands.print_word_vectors if by_word else commands.print_sentence_vectors
        output = vectors(load_model(words[0]).predictor)
    else:
        if not 2 <= len(words) <= 4:
            raise UserError(f"{command} takes MODEL FILE [K] [THRESHOLD]. FILE may be -.")
        model, path = words[:2]
        k = words[2] if len(words) > 2 else "1"
        threshold = words[3] if len(words) > 3 else "0"
        ranking = parsed(k, int, "K"), parsed(threshold, float, "THRESHOLD")
        job = commands.test if command.startswith("test") else commands.predict
        output = job(
            load_model(model).predictor, path, *ranking, command not in ("test", "predict")
        )
    with console.results() as stream:
        for lines in output:
            stream.write(lines)
            stream.flush()
