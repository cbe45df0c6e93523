"""The server's state: recordings, annotations, jobs and the model's outputs."""

import secrets
import threading
from pathlib import Path
from typing import Any, Literal

import msgspec

from deformstruct_jax.app.catalogue import Catalogue, NotFoundError
from deformstruct_jax.app.classes import ClassList
from deformstruct_jax.app.jobs import Job
from deformstruct_jax.app.outputs import APP_DIRECTORY, ModelOutputs, hash_model, read_outputs
from deformstruct_jax.app.proxies import get_proxy_path
from deformstruct_jax.app.review import ReviewItem, rank_review_items
from deformstruct_jax.app.store import AnnotationStore, Edit, SheetUnavailableError
from deformstruct_jax.app.tasks import ModelTask, ProjectSettings, ProxyTask
from deformstruct_jax.core.diagnostics import format_count, format_names, quote_text
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.files import TEMPORARY_PREFIX
from deformstruct_jax.core.text import normalize_label
from deformstruct_jax.workdir import paths

_QUEUE_LENGTH = 200
_MAX_PROXY_JOBS = 2
_TIME_TOLERANCE = 0.001


class Project:
    def __init__(self, settings: ProjectSettings, catalogue: Catalogue) -> None:
        self.settings, self.catalogue = settings, catalogue
        self.store = AnnotationStore(settings.sheet, lambda name: self.catalogue.directory.resolve_name(name))
        self.classes = ClassList(self.store)
        self._proxy_directory = settings.workdir / APP_DIRECTORY / "proxies"
        for path in self._proxy_directory.glob(f"{TEMPORARY_PREFIX}*"):
            path.unlink()
        self._job_lock, self._proxy_jobs = threading.RLock(), dict[str, Job]()
        self._job: Job | None = None
        self._job_description: dict[str, str] = {}
        self._load_outputs()

    def start_background_job(self) -> None:
        """Run a model that has no stored outputs, or else extract any missing features."""
        if hash_model(self.settings.workdir) and not self._outputs:
            self.start_job("predict")
        elif len(self.catalogue.feature_videos) < len(self.catalogue.directory.sources):
            self.start_job("extract")

    def start_job(self, kind: Literal["extract", "train", "predict"]) -> None:
        """Start a worker. It replaces a running extraction, which it resumes."""
        with self._job_lock:
            if self._job and self._job.is_running and self._job_description["kind"] != "extract":
                raise InputError("A job is running. Wait for it, or cancel it.")
            if kind != "extract":
                self.scan_recordings()
            if kind == "train":
                self._check_trainable()
            self.cancel_job()
            self._job = Job(ModelTask(kind, self.settings), self._load_outputs)
            self._job_description = {"id": secrets.token_hex(8), "kind": kind}

    def cancel_job(self) -> None:
        with self._job_lock:
            if self._job:
                self._job.cancel_process()

    def release_resources(self) -> None:
        self.cancel_job()
        for job in self._proxy_jobs.values():
            job.cancel_process()
        self.store.release_lock()

    def scan_recordings(self) -> None:
        previous, self.catalogue = self.catalogue, Catalogue(self.settings.data, self.settings.options)
        if previous.directory.paths != self.catalogue.directory.paths:
            self.store.synchronize_content(force=True)  # The sheet's names may now resolve differently.

    def register_upload(self, path: Path) -> None:
        """Add the new file `path` to the catalogue. Delete it and raise `InputError` if it is not usable."""
        try:
            catalogue = Catalogue(self.settings.data, self.settings.options)
            names = [name for name, source in catalogue.directory.sources.items() if path in source.paths]
            if not names:
                raise InputError(f"{path.name} is not a recording of the same kind as the others.")
            catalogue.get_duration(names[0])
        except InputError:
            path.unlink()
            raise
        self.scan_recordings()

    def apply_edit(self, edit: Edit) -> tuple[str, str]:
        """Validate and store `edit`. Return the sheet's version before and after it."""
        for row in edit.add:
            duration = self.catalogue.get_duration(row.video)
            if not 0 <= row.start <= row.end <= duration + _TIME_TOLERANCE:
                raise InputError(
                    f"start={row.start:g}, end={row.end:g}: expected 0 <= start <= end <= {duration:g}"
                )
            if row.label != normalize_label(row.label) or (row.kind == "action" and not row.label):
                raise InputError(f"label={quote_text(row.label)}: expected one line of trimmed text")
            if row.kind == "coded" and row.start == row.end:
                raise InputError(f"start={row.start:g}: a coded stretch must end after its start")
        return self.store.apply_edit(edit)

    def get_outputs(self) -> ModelOutputs:
        if not self._outputs:
            raise NotFoundError("There are no results yet. Train a model first.")
        return self._outputs

    def rank_review_items(self) -> list[ReviewItem]:
        if not (outputs := self._outputs):
            return []
        with self.store.lock:
            annotations = self.store.content.list_annotations()
        names = [name for name in outputs.training_names if name in self.catalogue.training_names]
        return rank_review_items(
            msgspec.structs.replace(outputs, training_names=names), annotations, _QUEUE_LENGTH
        )

    def get_proxy_path(self, name: str) -> Path:
        return get_proxy_path(self.catalogue.get_media_path(name), name, self._proxy_directory)

    def request_proxy(self, name: str) -> dict[str, Any]:
        """Start transcoding the recording unless its proxy is cached, and return the progress."""
        with self._job_lock:
            job = self._proxy_jobs.pop(name, None)
            status, path = job and job.get_status(), self.get_proxy_path(name)
            if path.exists():
                return {"isReady": True, "fraction": 1}
            if status and status.state == "failed":
                raise InputError("\n".join(status.log[-3:]))
            if not job or not job.is_running:
                running = [other for other in self._proxy_jobs.values() if other.is_running]
                if len(running) >= _MAX_PROXY_JOBS:
                    running[0].cancel_process()  # The least recently requested.
                catalogue = self.catalogue
                source, has_video = catalogue.get_media_path(name), catalogue.get_kind(name) == "video"
                job = Job(ProxyTask(source, path, catalogue.get_duration(name), has_video))
            self._proxy_jobs[name], progress = job, job.get_status().progress
            return {"isReady": False, "fraction": min(progress.done / (progress.total or 1), 1)}

    def get_status(self) -> dict[str, Any]:
        """Return everything that a page polls for. The job comes first, so its outputs are never older."""
        job = self._job and self._job_description | msgspec.structs.asdict(self._job.get_status())
        outputs = self._outputs
        return {
            "job": job,
            "results": outputs and {"id": self._outputs_id, "threshold": outputs.threshold},
            "hasModel": (self.settings.workdir / paths.MODEL_METADATA_FILE).is_file(),
            "catalogueVersion": self.catalogue.version,
            **self._get_sheet_status(),
        }

    def _get_sheet_status(self) -> dict[str, Any]:
        store, error_message, warning, notice = self.store, None, None, None
        with store.lock:
            try:
                store.synchronize_content()
            except SheetUnavailableError as error:
                error_message = str(error)
            classes, sources = self.classes.list_entries(), self.catalogue.directory.sources
            counts = {name: len(rows) for name, rows in store.content.by_video.items() if rows}
            if unknown := [name for name in counts if name not in sources]:
                warning = f"{store.path.name} has rows of unknown recordings: {format_names(unknown, 3)}."
            if reversal := store.merge_reversal:
                rows = format_count(len(reversal.add) + len(reversal.remove), "row")
                notice = f"{store.path.name} lacked edits that were made here. Merging them changed {rows}."
            return {
                "sheetVersion": store.version,
                "sheetError": error_message,
                "sheetWarning": warning,
                "mergeNotice": notice,
                "classes": classes,
                "classCounts": [store.content.class_counts[entry.label] for entry in classes],
                "recordingCounts": {name: count for name, count in counts.items() if name in sources},
            }

    def _check_trainable(self) -> None:
        with self.store.lock:
            self.store.synchronize_content()
            rows = (self.store.content.by_video.get(name, ()) for name in self.catalogue.training_names)
            if not any(row.kind == "action" for video_rows in rows for row in video_rows):
                raise InputError("Click at least one action in a training recording first.")

    def _load_outputs(self) -> None:
        self._outputs = read_outputs(self.settings.workdir)
        self._outputs_id = secrets.token_hex(8)
