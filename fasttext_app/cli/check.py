import json
from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option

from fasttext_app.cli import console, groups, options


@groups.takes(reading=groups.EXAMPLES, settings=groups.CHECKING)
def check(
    inputs: Annotated[
        list[str],
        Argument(
            metavar="INPUT...",
            help="Labelled files, folders, globs or URLs, LABEL=PATH, or - for standard input.",
            show_default=False,
        ),
    ],
    test: Annotated[
        list[str] | None,
        Option(
            metavar="INPUT",
            parser=options.InputName,
            help="Test data, whose texts to look for in the training data. Repeatable.",
        ),
    ] = None,
    top: Annotated[int, Option(metavar="N", help="How many of each finding to list.")] = 10,
    as_json: options.Json = False,
    config: options.ConfigFile = None,
    *,
    reading: groups.Values,
    settings: groups.Values,
) -> None:
    """Report a data set's balance, duplicates, conflicts and likely wrong labels."""
    from fasttext_app import api
    from fasttext_app.cli import display

    found = api.check(inputs, test=test or None, top=top, config=config, **reading, **settings)
    with console.results(None):
        if as_json:
            print(json.dumps(asdict(found)))
        else:
            display.print_check(found)
