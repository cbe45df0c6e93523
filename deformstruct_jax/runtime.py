"""Process-wide settings: JAX platforms, the compilation cache, the allocator and distributed start-up."""

import atexit
import ctypes
import gc
import os
import platform
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from deformstruct_jax.core.errors import InputError

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_GLIBC = ctypes.CDLL("libc.so.6") if platform.libc_ver()[0] == "glibc" else None
_MAX_CACHE_BYTES = 2**30

_executable_directory: Path | None = None


def add_cpu_platform() -> None:
    """Append `cpu` to an explicit list of JAX platforms, because `jax.pure_callback` needs that backend.

    The first platform stays the default. This has no effect once JAX has initialised its backends.
    """
    jax = sys.modules.get("jax")
    platforms = jax.config.jax_platforms if jax else os.environ.get("JAX_PLATFORMS")
    if platforms and "cpu" not in platforms.split(","):
        if jax:
            jax.config.update("jax_platforms", f"{platforms},cpu")
        else:
            os.environ["JAX_PLATFORMS"] = f"{platforms},cpu"


def check_default_platform() -> None:
    """Raise `InputError` if JAX fell back to the CPU from the only accelerator that was requested."""
    import jax

    platforms = (jax.config.values["jax_platforms"] or "cpu").split(",")
    if platforms[0] != "cpu" and jax.default_backend() == "cpu":
        raise InputError(f"JAX_PLATFORMS requests {platforms[0]}, but JAX found no such device")


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """For imports and tracing, whose many long-lived objects each collection would traverse again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            # This moves the new objects to the oldest generation without traversing them.
            gc.freeze()
            gc.unfreeze()
            gc.enable()


def tune_process() -> None:
    """Enable the compilation caches, and stop glibc from unmapping buffers."""
    global _executable_directory
    # Otherwise the interpreter traverses every object several times on exit.
    atexit.register(gc.freeze)

    with pause_garbage_collection():
        import jax
    import platformdirs

    from deformstruct_jax.core.compilation_cache import delete_corrupt_entries, evict_entries

    add_cpu_platform()
    cache_directory = jax.config.values["jax_compilation_cache_dir"]
    if cache_directory is None:
        cache_directory = str(Path(platformdirs.user_cache_dir("deformstruct")) / "xla")
        jax.config.update("jax_compilation_cache_dir", cache_directory)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
        _executable_directory = Path(cache_directory)
        evict_entries(_executable_directory, _MAX_CACHE_BYTES)
    if cache_directory:
        delete_corrupt_entries(Path(cache_directory))
    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_MAX, 0)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        # A thread that shared the main arena would fragment the step's freed buffer, doubling the memory.
        _GLIBC.mallopt(_M_ARENA_MAX, 256)


def get_executable_directory() -> Path | None:
    """Return the compilation cache directory if `tune_process` chose it and the cache is enabled."""
    import jax

    return _executable_directory if jax.config.values["jax_enable_compilation_cache"] else None


def release_memory() -> None:
    """Return freed memory to the system. Compilation leaves a gigabyte of fragments too small to reuse."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)


def initialise_distributed(arguments: Sequence[str]) -> None:
    """Start `jax.distributed` from [HOST:PORT, COUNT, INDEX], or from the cluster's environment if empty."""
    import jax

    match = re.fullmatch(r"(\S+:\d+) (\d+) (\d+)", " ".join(arguments))
    if arguments and not match:
        raise InputError(f"--distributed {' '.join(arguments)}: expected HOST:PORT COUNT INDEX, or no values")
    try:
        if match:
            address, process_count, process_index = match.groups()
            jax.distributed.initialize(
                address, int(process_count), int(process_index), coordinator_bind_address=address
            )
        else:
            jax.distributed.initialize()
    except ValueError as error:
        raise InputError(f"--distributed: {error}") from None
