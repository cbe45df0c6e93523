"""XLA options for the training step and for inference."""

import jax

INFERENCE_OPTIONS: dict[str, object] = {
    # Autotuning times several kernels and keeps the fastest, so rounding would differ between processes.
    "xla_gpu_autotune_level": 0,
    # cuBLAS is as fast as Triton at these sizes, and needs no compilation.
    "xla_gpu_enable_triton_gemm": False,
}
TRAINING_OPTIONS = INFERENCE_OPTIONS | {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}

_CPU_OPTIONS: dict[str, object] = {
    # Level 1 still vectorises loops, and compiles in half the time of level 3.
    "xla_backend_optimization_level": 1,
    # This pass splits each short reduction into two kernels. Long ones run in a library.
    "xla_disable_hlo_passes": "tree_reduction_rewriter",
}


def get_device_options() -> dict[str, object]:
    """Return the options that suit only the default backend, for `Lowered.compile`."""
    is_optimised = not jax.config.values["jax_disable_most_optimizations"]
    return _CPU_OPTIONS if jax.default_backend() == "cpu" and is_optimised else {}
