"""The paper's BEOID experiment: `python -m experiments.beoid --workdir DIR`."""

from experiments.benchmark import HR_PRO_INSTRUCTIONS, Benchmark

BENCHMARK = Benchmark(
    name="BEOID",
    rate=30 / 16,
    protocol="0.1:0.1:0.7",
    paper_results={"0.3": 75.7, "0.5": 57.8, "0.7": 28.1, "0.1:0.1:0.7": 61.4},
    download_instructions=HR_PRO_INSTRUCTIONS.format("BEOID"),
)

if __name__ == "__main__":
    raise SystemExit(BENCHMARK.main())
