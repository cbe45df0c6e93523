"""The HTTP interface. Handlers are blocking functions, which run in a thread pool."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from deformstruct_jax.app.catalogue import NotFoundError
from deformstruct_jax.app.downloads import build_download, summarize_recording
from deformstruct_jax.app.project import Project
from deformstruct_jax.app.store import Edit, SheetUnavailableError
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.files import replace_file_atomically
from deformstruct_jax.features.display import MAX_BIN_COUNT
from deformstruct_jax.plots.timeline_script import read_timeline_script

_STATIC_DIRECTORY = Path(__file__).with_name("static")
_SHARED_DIRECTORY = Path(__file__).parents[1] / "plots" / "templates"
_MAX_BODY_BYTES = 2**20
_ERROR_STATUSES = {
    NotFoundError: 404,
    SheetUnavailableError: 503,
    InputError: 400,
    msgspec.DecodeError: 400,
    UnicodeDecodeError: 400,
    ClientDisconnect: 400,
    OSError: 500,
}

type _Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e9)]


class _Query(msgspec.Struct, rename="camel"):
    name: str = ""
    threshold: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    start: _Seconds = 0.0
    end: _Seconds = 1.0
    bin_count: Annotated[int, msgspec.Meta(ge=1, le=MAX_BIN_COUNT)] = 1000
    file_name: str = ""


class _ClassChange(msgspec.Struct, rename="camel"):
    label: str
    key: str = ""
    previous_label: str | None = None


class _Endpoint(NamedTuple):
    method: str
    path: str
    handler: Callable[[Project, Any], Any]
    """Takes the decoded body if `body_type` is set, and else a `_Query`. Returns a response or JSON value."""
    body_type: Any = None


def _describe_project(project: Project, _: _Query) -> dict[str, Any]:
    catalogue = project.catalogue
    return {
        "id": project.store.id,
        "name": project.settings.data.resolve().name,
        "sheet": project.settings.sheet.name,
        "catalogueVersion": catalogue.version,
        "recordings": [
            {"name": name, "isTest": name not in catalogue.training_names}
            for name in catalogue.directory.sources
        ],
    }


def _list_annotations(project: Project, query: _Query) -> dict[str, Any]:
    with (store := project.store).lock:
        return {"version": store.version, "annotations": list(store.content.by_video.get(query.name, ()))}


def _get_frame_times(project: Project, query: _Query) -> Response:
    """Return little-endian float64 seconds."""
    if (times := project.catalogue.directory.get_frame_times(query.name)) is None:
        raise NotFoundError("The recording has no frame timestamps.")
    return Response(times.astype("<f8").tobytes(), media_type="application/octet-stream")


def _get_proxy(project: Project, query: _Query) -> Response:
    if not (path := project.get_proxy_path(query.name)).exists():
        raise NotFoundError("The recording has no proxy yet.")
    return FileResponse(path)


def _list_detections(project: Project, query: _Query) -> list[dict[str, Any]] | None:
    detections = project.get_outputs().detections.get(query.name)
    return None if detections is None else [detection._asdict() for detection in detections]


def _get_download(project: Project, query: _Query) -> Response:
    content = build_download(project.get_outputs(), query.file_name, query.threshold)
    headers = {"Content-Disposition": f'attachment; filename="{query.file_name}"'}
    return Response(content, headers=headers, media_type="application/octet-stream")


_ENDPOINTS = (
    _Endpoint("GET", "project", _describe_project),
    _Endpoint("GET", "status", lambda project, _: project.get_status()),
    _Endpoint("GET", "recording", lambda project, query: project.catalogue.describe_recording(query.name)),
    _Endpoint(
        "GET", "media", lambda project, query: FileResponse(project.catalogue.get_media_path(query.name))
    ),
    _Endpoint("GET", "frames", _get_frame_times),
    _Endpoint("GET", "proxy", _get_proxy),
    _Endpoint("POST", "proxy", lambda project, query: project.request_proxy(query.name)),
    _Endpoint(
        "GET",
        "display",
        lambda project, query: project.catalogue.read_display(
            query.name, query.start, query.end, query.bin_count
        ),
    ),
    _Endpoint("GET", "annotations", _list_annotations),
    _Endpoint("POST", "edits", Project.apply_edit, Edit),
    _Endpoint("DELETE", "merge", lambda project, _: project.store.revert_merge()),
    _Endpoint(
        "POST",
        "classes",
        lambda project, change: project.classes.set_class(change.label, change.key, change.previous_label),
        _ClassChange,
    ),
    _Endpoint(
        "DELETE", "classes", lambda project, change: project.classes.delete_class(change.label), _ClassChange
    ),
    _Endpoint("POST", "job", Project.start_job, Literal["train", "predict"]),
    _Endpoint("DELETE", "job", lambda project, _: project.cancel_job()),
    _Endpoint("GET", "queue", lambda project, _: [item._asdict() for item in project.rank_review_items()]),
    _Endpoint("GET", "detections", _list_detections),
    _Endpoint(
        "GET",
        "summary",
        lambda project, query: summarize_recording(project.get_outputs(), query.name, query.threshold),
    ),
    _Endpoint("GET", "downloads/{fileName}", _get_download),
)


def _check_project_id(project: Project, request: Request) -> None:
    """Reject a change from a page that was opened for an earlier project on the same port."""
    if request.query_params.get("project", project.store.id) != project.store.id:
        raise HTTPException(409, "The server now runs another project. Reload this page.")


async def _read_body(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > _MAX_BODY_BYTES:
            raise HTTPException(413, f"The request body exceeds {_MAX_BODY_BYTES:,} bytes.")
    return bytes(body)


async def _handle_request(project: Project, endpoint: _Endpoint, request: Request) -> Response:
    _check_project_id(project, request)
    if endpoint.body_type:
        argument = msgspec.json.decode(await _read_body(request), type=endpoint.body_type)
    else:
        argument = msgspec.convert({**request.query_params, **request.path_params}, _Query, strict=False)
    result = await run_in_threadpool(endpoint.handler, project, argument)
    return (
        result
        if isinstance(result, Response)
        else Response(msgspec.json.encode(result), media_type="application/json")
    )


async def _upload_recording(project: Project, request: Request) -> Response:
    """Store the body as a new recording. A file that does not become a readable recording is deleted."""
    _check_project_id(project, request)
    path = project.catalogue.get_upload_path(request.query_params.get("name", ""))
    with replace_file_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        async for chunk in request.stream():
            await run_in_threadpool(file.write, chunk)
    await run_in_threadpool(project.register_upload, path)
    return Response(status_code=204)


def create_app(project: Project) -> Starlette:
    """Return the application without access control. Wrap it in `AccessGuard`."""
    routes = [
        Route("/", lambda _: FileResponse(_STATIC_DIRECTORY / "index.html")),
        Mount("/static", StaticFiles(directory=_STATIC_DIRECTORY)),
        Route(
            "/shared/timeline.js", lambda _: Response(read_timeline_script(), media_type="text/javascript")
        ),
        Mount("/shared", StaticFiles(directory=_SHARED_DIRECTORY)),
        Route("/api/recording", partial(_upload_recording, project), methods=["PUT"]),
        *(
            Route(
                f"/api/{endpoint.path}",
                partial(_handle_request, project, endpoint),
                methods=[endpoint.method],
            )
            for endpoint in _ENDPOINTS
        ),
    ]
    handlers = {error_type: partial(_format_error, status) for error_type, status in _ERROR_STATUSES.items()}
    return Starlette(routes=routes, exception_handlers=handlers)


def _format_error(status: int, _: Request, error: Exception) -> Response:
    return PlainTextResponse(str(error).encode(errors="replace"), status)
