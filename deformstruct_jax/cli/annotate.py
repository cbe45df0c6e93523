"""Annotate, train, review and download results in the browser."""

import argparse
from pathlib import Path

from deformstruct_jax.cli.data_options import get_data_options
from deformstruct_jax.cli.train import add_run_arguments, build_config
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.options import DataOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help="a directory of recordings or of features")
    add("--port", type=int, metavar="N", help="the port on 127.0.0.1 (default: the first free one from 8470)")
    add("--no-browser", action="store_true", help="print the URL without opening it")
    add_run_arguments(parser, recipe="default")


def run(arguments: argparse.Namespace) -> None:
    from deformstruct_jax.app.server import create_listener, open_project, serve_project

    if len(arguments.points or ()) != 1:
        raise InputError("pass one sheet with --points, such as clicks.csv; it need not exist yet")
    options, config = DataOptions(**get_data_options(arguments)), build_config(arguments)
    with create_listener(arguments.port) as listener:
        project = open_project(arguments.data, Path(arguments.points[0]), arguments.workdir, options, config)
        serve_project(project, listener, open_browser=not arguments.no_browser)
