"""Updating the feature cache of a started run only once the new features are accepted."""

import filecmp
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.files import TEMPORARY_PREFIX
from deformstruct_jax.core.types import Dataset, Video
from deformstruct_jax.features.cache import get_metadata_path


@contextmanager
def stage_feature_cache(cache_directory: Path) -> Iterator[Path]:
    """Yield a temporary copy of `cache_directory`, made of hard links where the file system has them."""
    with tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=cache_directory.parent) as directory:
        if cache_directory.is_dir():
            hidden = shutil.ignore_patterns(".*")
            shutil.copytree(
                cache_directory, directory, ignore=hidden, copy_function=_link_or_copy, dirs_exist_ok=True
            )
        try:
            yield Path(directory)
        except InputError as error:
            raise InputError(str(error).replace(str(Path(directory)), str(cache_directory))) from None


def commit_staged_features(dataset: Dataset, staging_directory: Path, cache_directory: Path) -> Dataset:
    """Move the dataset's staged feature files into `cache_directory`, and return it with those paths."""
    targets = {
        file: cache_directory / file.relative_to(staging_directory)
        for video in (*dataset.train.videos, *dataset.test)
        for file in video.files
        if file.is_relative_to(staging_directory)
    }
    for file, target in targets.items():
        if not (target.exists() and filecmp.cmp(file, target)):
            # As in extraction, an array never exists beside outdated metadata.
            target.unlink(missing_ok=True)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(get_metadata_path(file), get_metadata_path(target))
        if not target.exists():
            shutil.move(file, target)

    def relocate_videos(videos: tuple[Video, ...]) -> tuple[Video, ...]:
        return tuple(
            replace(video, files=tuple(targets.get(file, file) for file in video.files)) for video in videos
        )

    training_set = replace(dataset.train, videos=relocate_videos(dataset.train.videos))
    return replace(dataset, train=training_set, test=relocate_videos(dataset.test))


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)
