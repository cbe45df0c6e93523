import os
import random
import subprocess
import sys
import zlib

import jax
import pytest

from deformstruct_jax.core.compilation_cache import delete_corrupt_entries, evict_entries
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.runtime import add_cpu_platform, check_default_platform


@pytest.mark.parametrize(
    ("platforms", "expected"), [("cuda", "cuda,cpu"), ("cpu,cuda", "cpu,cuda"), ("", "")]
)
def test_package_import_adds_cpu_platform_without_importing_jax(platforms, expected):
    code = "import os, sys, deformstruct_jax; print(os.environ['JAX_PLATFORMS'], 'jax' in sys.modules)"
    environment = os.environ | {"JAX_PLATFORMS": platforms}
    output = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert output == f"{expected} False\n"


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="needs a machine without an accelerator")
def test_added_cpu_platform_does_not_hide_missing_accelerator():
    previous_platforms = jax.config.jax_platforms
    jax.config.update("jax_platforms", "cuda")
    try:
        add_cpu_platform()
        assert jax.config.jax_platforms == "cuda,cpu"
        with pytest.raises(InputError, match="requests cuda"):
            check_default_platform()
    finally:
        jax.config.update("jax_platforms", previous_platforms)


def test_evict_entries_keeps_most_recently_used(tmp_path):
    for name, times in {
        "old-cache": (1, 1),
        "read-cache": (9, 2),
        "new-cache": (3, 3),
        "notes": (0, 0),
    }.items():
        (tmp_path / name).write_bytes(bytes(100))
        os.utime(tmp_path / name, times)
    evict_entries(tmp_path, 200)
    assert {path.name for path in tmp_path.iterdir()} == {"read-cache", "new-cache", "notes"}
    evict_entries(tmp_path, 199)
    assert {path.name for path in tmp_path.iterdir()} == {"read-cache", "notes"}


def test_delete_corrupt_entries_removes_every_truncation(tmp_path):
    from jax._src.compilation_cache import compress_executable

    delete_corrupt_entries(tmp_path)
    for name, compress in {"jax": compress_executable, "zlib": zlib.compress}.items():
        content = compress(random.Random(0).randbytes(50))
        (tmp_path / f"{name}-cache").write_bytes(content)
        for size in range(len(content)):
            (tmp_path / f"{name}{size}-cache").write_bytes(content[:size])
    delete_corrupt_entries(tmp_path)
    assert {path.name for path in tmp_path.glob("*-cache")} == {"jax-cache", "zlib-cache"}


def test_tune_process_repairs_truncated_entry(tmp_path):
    code = (
        "from deformstruct_jax.runtime import tune_process; tune_process();"
        "import jax; jax.jit(lambda x: x + 1)(1.0)"
    )
    environment = os.environ | {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    command = [sys.executable, "-W", "error::UserWarning", "-c", code]
    subprocess.run(command, env=environment, check=True)
    (entry,) = tmp_path.glob("*-cache")
    os.truncate(entry, 40)
    subprocess.run(command, env=environment, check=True)
    assert entry.stat().st_size > 40
