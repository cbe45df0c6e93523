"""The paper's GTEA experiment: `python -m experiments.gtea --workdir DIR`."""

from experiments.benchmark import HR_PRO_INSTRUCTIONS, Benchmark

BENCHMARK = Benchmark(
    name="GTEA",
    rate=15 / 16,
    protocol="0.1:0.1:0.7",
    paper_results={"0.3": 64.7, "0.5": 40.9, "0.7": 19.3, "0.1:0.1:0.7": 49.8},
    download_instructions=HR_PRO_INSTRUCTIONS.format("GTEA"),
)

if __name__ == "__main__":
    raise SystemExit(BENCHMARK.main())
