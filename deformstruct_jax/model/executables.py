"""A cache of compiled functions that is keyed by their source code, so that a hit needs no tracing.

JAX's own cache is keyed by the traced program. Entries are stored beside its entries, share their size limit
and are as trusted: loading either runs machine code.
"""

import hashlib
import importlib.util
import os
import pickle
import platform
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import jax
from jax.experimental import serialize_executable
from jax.experimental.compilation_cache import compilation_cache

from deformstruct_jax import runtime
from deformstruct_jax.core.files import replace_file_atomically
from deformstruct_jax.model.compilation import get_device_options
from deformstruct_jax.model.precision import read_cpu_flags


def compile_function(function: Any, *arguments: Any, **static_arguments: Any) -> jax.stages.Compiled:
    """Return the jitted `function` compiled for one device and the shapes of `arguments`.

    It must have no host callback, and depend only on this package's code and on `static_arguments`, whose
    `repr` must identify them.
    """
    leaves, tree = jax.tree.flatten(arguments)
    shapes = tuple(
        jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=getattr(leaf, "sharding", None))
        for leaf in leaves
    )
    return _load_or_compile(function, tree, shapes, tuple(static_arguments.items()))


@lru_cache(maxsize=64)
def _load_or_compile(
    function: Any, tree: Any, shapes: tuple[Any, ...], static_items: tuple[tuple[str, Any], ...]
) -> jax.stages.Compiled:
    def compile_anew() -> jax.stages.Compiled:
        return function.lower(*tree.unflatten(shapes), **dict(static_items)).compile(get_device_options())

    if not (directory := runtime.get_executable_directory()):
        return compile_anew()
    key = repr((_describe_environment(), function.__qualname__, tree, shapes, static_items))
    path = directory / f"executable-{hashlib.sha256(key.encode()).hexdigest()}-cache"
    with suppress(OSError, zlib.error):
        serialized, in_tree, out_tree = pickle.loads(zlib.decompress(path.read_bytes()))
        return serialize_executable.deserialize_and_load(
            serialized, in_tree, out_tree, execution_devices=jax.local_devices()[:1]
        )
    with _bypass_jax_cache():
        compiled = compile_anew()
    content = zlib.compress(pickle.dumps(serialize_executable.serialize(compiled)), level=1)
    with suppress(OSError), replace_file_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
    return compiled


@contextmanager
def _bypass_jax_cache() -> Iterator[None]:
    """A CPU executable that was loaded from JAX's cache is serialized without its machine code."""
    jax.config.update("jax_enable_compilation_cache", False)
    compilation_cache.reset_cache()
    try:
        yield
    finally:
        jax.config.update("jax_enable_compilation_cache", True)
        compilation_cache.reset_cache()


@cache
def _describe_environment() -> tuple[object, ...]:
    """Return everything besides a function's arguments that its machine code depends on."""
    device, package_directory = jax.local_devices()[0], Path(runtime.__file__).parent
    specs = map(importlib.util.find_spec, ("jaxlib", "flax"))
    # Like Python's bytecode cache, this identifies a source file by its size and modification time.
    paths = [
        *sorted(package_directory.rglob("*.py")),
        *(Path(spec.origin) for spec in specs if spec and spec.origin),
    ]
    return (
        [(str(path), (status := os.stat(path)).st_size, status.st_mtime_ns) for path in paths],
        jax.__version__,
        (device.device_kind, device.client.platform_version, os.cpu_count()),
        (platform.machine(), platform.python_version(), read_cpu_flags() or platform.node()),
        sorted(item for item in os.environ.items() if item[0].startswith(("JAX_", "XLA_", "LIBTPU_"))),
    )
