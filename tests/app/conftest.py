import os
import subprocess
import sys
from pathlib import Path

import pytest
from starlette.testclient import TestClient

from deformstruct_jax.app.guards import AccessGuard
from deformstruct_jax.app.routes import create_app
from deformstruct_jax.app.server import open_project
from deformstruct_jax.config import RECIPES
from deformstruct_jax.core.options import DataOptions
from tests.app.drivers import ChromiumDriver, FirefoxDriver
from tests.app.recordings import write_sensor_table


@pytest.fixture
def project_directory(tmp_path):
    """A directory whose `data` has three generated sensor recordings."""
    (tmp_path / "project/data").mkdir(parents=True)
    for seed, name in enumerate(["trial1", "trial10", "trial2"]):
        write_sensor_table(tmp_path / f"project/data/{name}.csv", seed)
    return tmp_path / "project"


@pytest.fixture
def open_client(project_directory):
    """Return a function that opens the project in this process, and returns a client with its cookie."""
    projects = []

    def open_client(points="clicks.csv", data="data"):
        paths = (project_directory / name for name in (data, points, "run"))
        projects.append(open_project(*paths, DataOptions(), RECIPES["default"]))
        guard = AccessGuard(create_app(projects[-1]))
        client = TestClient(guard, base_url="http://127.0.0.1:8470")
        client.get("/", params={"token": guard.token}).raise_for_status()
        client.project, client.guard = projects[-1], guard
        return client

    yield open_client
    for project in projects:
        project.release_resources()


@pytest.fixture
def start_server():
    """Return a function that runs `deformstruct annotate` in a directory, and returns the process and URL."""
    processes = []

    def start_server(directory, *options, port=0):
        command = [sys.executable, "-m", "deformstruct_jax", "annotate", "data", "--points", "clicks.csv"]
        command += ["--workdir", "run", "--no-browser", "--port", str(port), *options]
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
        process = subprocess.Popen(command, cwd=directory, env=environment, stdout=subprocess.PIPE, text=True)
        processes.append(process)
        return process, process.stdout.readline().split()[-1]

    yield start_server
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture(params=["chromium", pytest.param("firefox", marks=pytest.mark.slow)])
def driver(request, tmp_path):
    if request.param == "chromium":
        driver = ChromiumDriver(request.getfixturevalue("browser"), tmp_path)
    else:
        driver = FirefoxDriver(tmp_path)
    yield driver
    driver.close_browser()
    assert driver.script_errors == []
