"""Measure feature extraction speed: the backbone alone, then with decoding, optical flow and writing."""

import argparse
import statistics
import tempfile
import time
import timeit
from pathlib import Path

import jax
import numpy as np

from deformstruct_jax.runtime import tune_process
from deformstruct_jax.video.backbones import DEFAULT_BACKBONE, DEFAULT_SIZE
from deformstruct_jax.video.descriptors import compute_features
from deformstruct_jax.video.extraction import Extractor, extract, get_batch_size
from deformstruct_jax.video.files import name_videos
from deformstruct_jax.video.snippets import MOTION_SIZE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "videos", nargs="*", type=Path, help="files or directories; if omitted, only the backbone is timed"
    )
    parser.add_argument("--backbone", default=DEFAULT_BACKBONE)
    parser.add_argument("--size", type=int, default=DEFAULT_SIZE)
    parser.add_argument("--rate", type=float, default=5)
    parser.add_argument("--batches", type=int, default=20)
    arguments = parser.parse_args()
    tune_process()

    extractor = Extractor(arguments.rate, arguments.backbone, arguments.size)
    model, batch_size = extractor.load_weights(), get_batch_size()
    images = np.random.default_rng(0).integers(
        0, 256, (batch_size, extractor.size, extractor.size, 3), np.uint8
    )
    motion = np.zeros((batch_size, MOTION_SIZE, MOTION_SIZE), np.float32)
    first_seconds, *batch_seconds = timeit.repeat(
        lambda: np.asarray(compute_features(model, images, motion)), repeat=arguments.batches + 1, number=1
    )
    device_kind = jax.devices()[0].device_kind
    print(f"{extractor.backbone} at {extractor.size} px on {device_kind}, JAX {jax.__version__}")
    frame_rate = batch_size / statistics.median(batch_seconds)
    print(
        f"backbone: {frame_rate:.1f} frames a second in batches of {batch_size}, first {first_seconds:.1f} s"
    )

    if arguments.videos:
        with tempfile.TemporaryDirectory() as cache_directory:
            start_time = time.perf_counter()
            videos = extract(name_videos(arguments.videos), extractor, Path(cache_directory))
            seconds = time.perf_counter() - start_time
        duration = sum(video.duration for video in videos)
        print(f"files to features: {duration:.1f} s of video in {seconds:.1f} s")


if __name__ == "__main__":
    main()
