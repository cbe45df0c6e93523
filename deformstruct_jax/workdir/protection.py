"""The paths of a run that the output guard protects."""

from pathlib import Path

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.features.cache import get_metadata_path
from deformstruct_jax.workdir import paths
from deformstruct_jax.workdir.manifest import load_manifest

_VERSION_1_REPORT_MARKERS = (" · DeformStruct</title>\n<style>", '<p class="quiet">DeformStruct report</p>')


def list_protected_paths(directory: Path) -> list[Path]:
    """Return the files and the inputs of the run in `directory`, for `OutputGuard(inputs=...)`.

    `directory` is a work directory or a model directory. For any other path the list is empty.
    """
    if (directory / paths.MODEL_METADATA_NAME).is_file():
        model_files = [directory / paths.MODEL_METADATA_NAME, directory / paths.MODEL_WEIGHTS_NAME]
        return model_files + _list_run_paths(directory.resolve().parent)
    return _list_run_paths(directory)


def is_version_1_report(path: Path) -> bool:
    """Return whether `path` is a work directory's report.html of format version 1, which has no ledger."""
    if not (
        path.name == paths.REPORT_FILE and path.is_file() and path.with_name(paths.MANIFEST_FILE).exists()
    ):
        return False
    html = path.read_text("utf-8", errors="replace")
    return all(marker in html for marker in _VERSION_1_REPORT_MARKERS) and html.rstrip().endswith("</html>")


def _list_run_paths(workdir: Path) -> list[Path]:
    run_paths = [workdir / name for name in (*paths.RUN_FILES, *paths.RUN_DIRECTORIES)]
    try:
        manifest = load_manifest(workdir)
    except InputError:
        return run_paths if (workdir / paths.MODEL_METADATA_FILE).is_file() else []
    metadata_files = [str(get_metadata_path(Path(file))) for video in manifest.videos for file in video.files]
    files, workdir = (*manifest.inputs, *manifest.list_video_files(), *metadata_files), workdir.resolve()
    input_paths = [path for file in files for path in manifest.list_locations(file, workdir)]
    return run_paths + input_paths
