"""The real hub client runs against an in-process transport, so no test opens a connection."""

import hashlib
from types import SimpleNamespace

import httpx2
import huggingface_hub
import pytest
from huggingface_hub.utils import _http

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.video.backbones import DEFAULT_BACKBONE, DEFAULT_BACKBONE_REVISION, find_checkpoint
from deformstruct_jax.video.extraction import Extractor

MAIN_COMMIT = "c0ffee00" * 5
FAILURES = [
    httpx2.ConnectError("connection refused"),
    httpx2.ConnectTimeout("timed out"),
    httpx2.ProxyError("403 Forbidden"),
    httpx2.RemoteProtocolError("server disconnected"),
    httpx2.UnsupportedProtocol("no scheme"),
    503,
    404,
]


@pytest.fixture
def hub(backbone, tmp_path, monkeypatch):
    """A mock hub that serves `backbone`, or responds with `failure`: an exception or an HTTP status."""
    state = SimpleNamespace(failure=None, revisions=[])

    def handle_request(request):
        *_, revision, file_name = request.url.path.split("/")
        state.revisions.append(revision)
        if isinstance(state.failure, Exception):
            raise state.failure
        if state.failure:
            return httpx2.Response(state.failure)
        content = (backbone / file_name).read_bytes()
        commit = MAIN_COMMIT if revision == "main" else revision
        headers = {"X-Repo-Commit": commit, "ETag": hashlib.sha256(content).hexdigest()}
        return httpx2.Response(200, headers=headers, content=content)

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # Skip the client's retry delays.
    huggingface_hub.set_client_factory(lambda: httpx2.Client(transport=httpx2.MockTransport(handle_request)))
    yield state
    huggingface_hub.set_client_factory(_http.default_client_factory)


def test_default_backbone_is_pinned_and_needs_no_request_once_cached(hub):
    assert Extractor(rate=2).to_dict()["revision"] == DEFAULT_BACKBONE_REVISION
    assert set(hub.revisions) == {DEFAULT_BACKBONE_REVISION}
    hub.revisions.clear()
    assert find_checkpoint(DEFAULT_BACKBONE).revision == DEFAULT_BACKBONE_REVISION
    assert not hub.revisions


def test_other_backbone_is_stored_with_resolved_commit(hub):
    restored = Extractor.from_dict(Extractor(2, "lab/model").to_dict())
    assert (restored, restored.revision) == (Extractor(2, "lab/model"), MAIN_COMMIT)


@pytest.mark.parametrize("failure", FAILURES, ids=repr)
def test_cached_backbone_loads_when_hub_fails(hub, failure):
    expected = find_checkpoint("lab/model")
    hub.failure = failure
    assert find_checkpoint("lab/model") == expected


@pytest.mark.parametrize("failure", FAILURES, ids=repr)
def test_uncached_backbone_error_names_cause_when_hub_fails(hub, failure):
    hub.failure = failure
    with pytest.raises(InputError, match=f"backbone='{DEFAULT_BACKBONE}' .* download failed .*{failure}"):
        find_checkpoint(DEFAULT_BACKBONE)
