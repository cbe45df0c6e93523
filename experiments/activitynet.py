"""The paper's ActivityNet experiment: `python -m experiments.activitynet --workdir DIR`."""

from experiments.benchmark import Benchmark

BENCHMARK = Benchmark(
    name="ActivityNet",
    rate=25 / 16,
    protocol="0.5:0.05:0.95",
    paper_results={"0.5": 44.1, "0.75": 29.2, "0.95": 9.3, "0.5:0.05:0.95": 28.5},
    download_instructions=(
        "Copy the label files from dataset/ActivityNet1.3 of https://github.com/pipixin321/HR-Pro. Download "
        "the I3D features that HR-Pro used, linked in the README of https://github.com/ispc-lab/ACM-Net, or "
        "extract them with https://github.com/v-iashin/video_features (stack_size=16 step_size=16 "
        "extraction_fps=25), whose VIDEO_rgb.npy and VIDEO_flow.npy can go directly into features/."
    ),
    has_truncated_videos=True,
)

if __name__ == "__main__":
    raise SystemExit(BENCHMARK.main())
