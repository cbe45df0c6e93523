"""Imports the packages of optional extras."""

import importlib
from types import ModuleType

from deformstruct_jax.core.errors import InputError


def import_extra_module(module_name: str, extra: str) -> ModuleType:
    """Import `module_name`, or raise `InputError` with the command that installs `extra`."""
    try:
        return importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise InputError(
            f"{extra} files need the package {error.name}: "
            f'run `pip install ".[{extra}]"` in your clone of DeformStruct'
        ) from error
