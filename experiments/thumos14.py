"""The paper's THUMOS14 experiment: `python -m experiments.thumos14 --workdir DIR`."""

from experiments.benchmark import HR_PRO_INSTRUCTIONS, Benchmark

BENCHMARK = Benchmark(
    name="THUMOS14",
    rate=25 / 16,
    protocol="0.3:0.1:0.7",
    paper_results={"0.3": 76.4, "0.5": 57.9, "0.7": 28.0, "0.1:0.1:0.5": 74.1, "0.3:0.1:0.7": 54.8},
    download_instructions=HR_PRO_INSTRUCTIONS.format("THUMOS14"),
    ambiguous_file="Ambiguous_test.txt",
)

if __name__ == "__main__":
    raise SystemExit(BENCHMARK.main())
