import os
import subprocess
import sys

SCRIPT = """
import jax, numpy as np
from deformstruct_jax import runtime
from deformstruct_jax.model import executables

runtime.tune_process()
directory = runtime.get_executable_directory()

@jax.jit(static_argnames="power")
def raise_to_power(values, power):
    print("traced", end=" ")
    return values**power

def run_uncached(size, power):
    jax.clear_caches()
    executables._load_or_compile.cache_clear()
    values = np.full(size, 2, "f4")
    print(executables.compile_function(raise_to_power, values, power=power)(values).sum())

for arguments in (1, 2), (1, 2), (3, 2), (1, 3):
    run_uncached(*arguments)
for path in directory.glob("executable-*"):
    path.write_bytes(path.read_bytes()[:50])
for _ in range(2):
    run_uncached(1, 2)
"""


def test_cached_executable_skips_tracing_unless_inputs_differ_or_entry_is_truncated(tmp_path):
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment, text=True)
    assert output.splitlines() == ["traced 4.0", "4.0", "traced 12.0", "traced 8.0", "traced 4.0", "4.0"]
