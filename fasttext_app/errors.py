"""The exception that the library raises for a mistake its user can put right."""

import importlib
from types import ModuleType


class UserError(ValueError):
    """Bad input or an impossible setting. The message names the cause and the remedy."""


class MissingPackage(UserError):
    """The input is sound, but a package that it needs is not installed."""


def require(package: str, purpose: str, extra: str = "") -> ModuleType:
    """Import a package that a slim install leaves out, or say how to get it."""
    try:
        return importlib.import_module(package)
    except ImportError as error:
        wanted = f'".[{extra}]", in a clone of fasttext-app' if extra else package
        raise MissingPackage(
            f"{purpose} needs {package}, which did not load ({error}). "
            f"Install it with: pip install {wanted}"
        ) from error
