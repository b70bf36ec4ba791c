"""Builds the slim package from the main one's code and `pyproject.toml`."""

import re
import tomllib
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface

LEFT_OUT = {"torch", "tfrecord", "sentencepiece"}
DEVELOPMENT_EXTRAS = {"test", "dev", "docs"}
COPY = "main"  # The folder of a source distribution that holds the main package's files.


def main_folder(root: str) -> Path:
    return Path(root, COPY) if Path(root, COPY).is_dir() else Path(root).parent


class Metadata(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        main = tomllib.loads((main_folder(self.root) / "pyproject.toml").read_text("utf-8"))
        project = main["project"]
        for key in ("version", "requires-python", "scripts"):
            metadata[key] = project[key]
        metadata["dependencies"] = [
            each for each in project["dependencies"] if re.split(r"[^\w-]", each)[0] not in LEFT_OUT
        ]
        metadata["optional-dependencies"] = {
            extra: [each.replace("fasttext-app[", "fasttext-app-slim[") for each in requirements]
            for extra, requirements in project["optional-dependencies"].items()
            if extra not in DEVELOPMENT_EXTRAS
        }


class Files(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        main = main_folder(self.root)
        targets = {"fasttext_app": "fasttext_app", "configs": "fasttext_app/recipes"}
        if self.target_name == "sdist":
            targets = {name: f"{COPY}/{name}" for name in (*targets, "pyproject.toml")}
        for name, target in targets.items():
            build_data["force_include"][str(main / name)] = target
