import signal
import time

from deformstruct_jax.cli.main import run_command


def test_run_command_stops_on_sigint_inside_finalizer(capsys):
    class InterruptingFinalizer:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    def run_until_interrupted(_):
        InterruptingFinalizer()
        for _ in range(1000):
            time.sleep(0.01)

    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert run_command(run_until_interrupted, None) == 130
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert capsys.readouterr().err == "interrupted; repeat the command to resume\n"
