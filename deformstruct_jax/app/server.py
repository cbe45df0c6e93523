"""Opens a project, and serves it on the loopback interface."""

import errno
import logging
import mimetypes
import socket
import threading
import webbrowser
from contextlib import suppress
from pathlib import Path

import uvicorn

from deformstruct_jax.app.catalogue import Catalogue
from deformstruct_jax.app.guards import AccessGuard
from deformstruct_jax.app.importing import prepare_sheet
from deformstruct_jax.app.project import Project
from deformstruct_jax.app.routes import create_app
from deformstruct_jax.app.tasks import ProjectSettings
from deformstruct_jax.config import Config
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.options import DataOptions
from deformstruct_jax.workdir.lock import check_workdir

logger = logging.getLogger(__name__)

_DEFAULT_PORTS = range(8470, 8490)
"""A restarted server gets the same port, so an open page can send the edits that it has kept."""


def open_project(data: Path, points: Path, workdir: Path, options: DataOptions, config: Config) -> Project:
    """Validate the arguments, and create or import the sheet if necessary."""
    check_workdir(workdir)
    catalogue = Catalogue(data, options)
    sheet, options = prepare_sheet(points, data, workdir, options)
    return Project(ProjectSettings(data, sheet, workdir, options, config), catalogue)


def create_listener(port: int | None) -> socket.socket:
    """Listen on `port`, or on the first free default port if it is None. Port 0 selects any free port."""
    if port is not None and not 0 <= port <= 65535:
        raise InputError(f"--port {port}: expected a number from 0 to 65535")
    for candidate in (*_DEFAULT_PORTS, 0) if port is None else (port,):
        try:
            listener = socket.create_server(("127.0.0.1", candidate))
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
        else:
            # Without this, Nagle's algorithm delays the body of each response by 40 ms.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return listener
    raise InputError(f"--port {port} is in use; choose another, or omit --port")


def serve_project(project: Project, listener: socket.socket, open_browser: bool) -> None:
    """Print the URL, and serve until Ctrl+C."""
    mimetypes.add_type("text/javascript", ".js")  # The Windows registry may declare another type.
    guard, port = AccessGuard(create_app(project)), listener.getsockname()[1]
    url = f"http://127.0.0.1:{port}/?token="
    config = uvicorn.Config(
        guard, ws="none", lifespan="off", proxy_headers=False, log_level="error", timeout_graceful_shutdown=1
    )
    server = uvicorn.Server(config)
    # Shutdown cancels any open media stream, which is not an error.
    logging.getLogger("uvicorn.error").addFilter(lambda _: not server.should_exit)
    try:
        project.start_background_job()
        print(f"Open {url}{guard.token}", flush=True)
        logger.info("From another machine, first run: ssh -L %d:127.0.0.1:%d USER@HOST", port, port)
        logger.info("Edits are saved to %s. Press Ctrl+C to stop.", project.settings.sheet)
        if open_browser:
            threading.Thread(
                target=webbrowser.open, args=[url + guard.create_single_use_token()], daemon=True
            ).start()
        with suppress(KeyboardInterrupt):
            server.run([listener])
    finally:
        project.release_resources()
