"""The `deformstruct` command. Each subcommand is a module with `add_arguments` and `run`.

Those modules import JAX and NumPy inside `run`, so that `--help` is fast.
"""

import _thread
import argparse
import importlib
import io
import logging
import sys
import threading
from collections.abc import Callable, Sequence

from deformstruct_jax.core.errors import InputError

COMMANDS = (
    "annotate",
    "train",
    "predict",
    "export",
    "summary",
    "evaluate",
    "demo",
    "check",
    "points",
    "extract",
    "report",
    "analyse",
)


def _handle_unraisable(unraisable: "sys.UnraisableHookArgs") -> None:
    """Resend a KeyboardInterrupt that Python discarded inside JAX's garbage-collection callback."""
    if unraisable.exc_type is KeyboardInterrupt:
        threading.Timer(0.05, _thread.interrupt_main).start()
    # After a failed checkpoint, which is reported, TensorStore's pending writes call back into a closed loop.
    elif str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)


def run_command(run: Callable[[argparse.Namespace], int | None], arguments: argparse.Namespace) -> int:
    """Run a command with logging to stderr, print user errors as one line, and return the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # When a checkpoint fails or is interrupted, each Orbax task logs the error that is printed below.
    for name in ("asyncio", "absl"):
        logging.getLogger(name).disabled = True
    logger = logging.getLogger("deformstruct_jax")
    handler = logging.StreamHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    previous_hook, sys.unraisablehook = sys.unraisablehook, _handle_unraisable
    try:
        return run(arguments) or 0
    except BrokenPipeError:
        return 141
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except UnicodeEncodeError as error:
        if "surrogates" not in error.reason:
            raise
        print(f"error: the name {error.object[:200]!a} is not UTF-8; rename that file", file=sys.stderr)
        return 1
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        print("error: out of memory; lower train.batch, train.crop or model.width", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted; repeat the command to resume", file=sys.stderr)
        return 130
    finally:
        logger.removeHandler(handler)
        logger.propagate = True
        sys.unraisablehook = previous_hook


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="deformstruct", description="Find each action's start, end and class, from one click per action."
    )
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in COMMANDS:
        module = importlib.import_module(f"deformstruct_jax.cli.{name}")
        subparser = subparsers.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(subparser)
        subparser.set_defaults(run=module.run)
    arguments = parser.parse_args(argv)
    return run_command(arguments.run, arguments)
