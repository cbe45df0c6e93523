import hashlib
import os
import random
import shutil
from pathlib import Path

import pytest
import xxhash

from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.files import hash_file
from deformstruct_jax.core.outputs import (
    LEDGER_NAME,
    OutputGuard,
    is_run_feature_cache,
    mark_run_feature_cache,
)
from tests.snapshots import snapshot_tree


def write_guarded(path, content, inputs=(), overwrite=False, is_recognized=False):
    with OutputGuard(inputs, overwrite).replace_file(path, is_recognized) as temporary_path:
        temporary_path.write_bytes(content)


def make_alias(path, generator):
    """Return another name for the file `path`, through up to three random indirections."""
    for _ in range(generator.randint(0, 3)):
        link = Path(f"link{generator.getrandbits(32)}").absolute()
        match generator.choice(["symlink", "hard link", "directory link", "relative", "parent"]):
            case "symlink":
                link.symlink_to(path.absolute())
                path = link
            case "hard link":
                link.hardlink_to(path.resolve())
                path = link
            case "directory link":
                link.symlink_to(path.absolute().parent)
                path = link / path.name
            case "relative":
                path = Path(os.path.relpath(path.parent.resolve() / path.name))
            case "parent":
                link.mkdir()
                path = link / ".." / os.path.relpath(path.parent.resolve() / path.name)
    return path


@pytest.mark.parametrize("seed", range(40))
def test_guard_rejects_every_alias_of_input(tmp_path, monkeypatch, seed):
    monkeypatch.chdir(tmp_path)
    generator, path = random.Random(seed), tmp_path / "data/sub/clicks.csv"
    if is_former_output := generator.random() < 0.3:
        write_guarded(path, b"clicks")
    else:
        path.parent.mkdir(parents=True)
        path.write_bytes(b"clicks")
    input_path = make_alias(path, generator) if is_former_output or seed % 2 else tmp_path / "data"
    output_path, before = make_alias(path, generator), snapshot_tree(tmp_path)
    with pytest.raises(InputError, match="is an input"):
        write_guarded(output_path, b"segments", [input_path], overwrite=generator.random() < 0.7)
    assert snapshot_tree(tmp_path) == before


@pytest.mark.parametrize("seed", range(15))
def test_guard_matches_reference_model_over_random_operations(tmp_path, seed):
    generator = random.Random(seed)
    paths = [tmp_path / name for name in ("a.csv", "b c.csv", "é%20\n.csv", "sub/a.csv")]
    (tmp_path / "sub").mkdir()
    written_contents = {path: set() for path in paths}
    for step in range(60):
        path, other_path = generator.sample(paths, 2)
        content = f"content {step}".encode()
        match generator.choice(["write", "write", "write", "edit", "copy", "delete"]):
            case "edit":
                path.write_bytes(content)
            case "copy" if other_path.exists():
                shutil.copy(other_path, path)
            case "delete":
                path.unlink(missing_ok=True)
            case "write":
                inputs, overwrite = generator.sample(paths, generator.randint(0, 1)), generator.random() < 0.3
                is_replaceable = not path.exists() or path.read_bytes() in written_contents[path]
                before = snapshot_tree(tmp_path)
                if path not in inputs and (overwrite or is_replaceable):
                    write_guarded(path, content, inputs, overwrite)
                    written_contents[path].add(content)
                    after = snapshot_tree(tmp_path)
                    changed = {file for file in before | after if before.get(file) != after.get(file)}
                    assert after[path] == content and changed == {path, path.with_name(LEDGER_NAME)}
                else:
                    with pytest.raises(InputError):
                        write_guarded(path, content, inputs, overwrite)
                    assert snapshot_tree(tmp_path) == before


def test_guard_replaces_own_output_inside_input_directory(tmp_path):
    (tmp_path / "cycle").symlink_to(tmp_path)
    for content in (b"first", b"second"):
        write_guarded(tmp_path / "scores.json", content, [tmp_path])
    assert (tmp_path / "scores.json").read_bytes() == b"second"
    (tmp_path / "scores.json").write_bytes(b"edited")
    with pytest.raises(InputError, match="is an input"):
        write_guarded(tmp_path / "scores.json", b"third", [tmp_path], overwrite=True)


@pytest.mark.parametrize("name", ["a.vtt", "day1/a.vtt"])
def test_guard_accepts_version_1_ledger(tmp_path, name):
    path = tmp_path / name
    path.parent.mkdir(exist_ok=True)
    (tmp_path / LEDGER_NAME).write_text(hashlib.sha256(b"exported").hexdigest() + "\n")
    path.write_bytes(b"edited")
    with pytest.raises(InputError, match="--overwrite"):
        write_guarded(path, b"new")
    path.write_bytes(b"exported")
    write_guarded(path, b"new")
    assert path.read_bytes() == b"new"


def test_guard_ignores_recognition_once_ledger_names_file(tmp_path):
    path = tmp_path / "report.html"
    path.write_bytes(b"old report")
    write_guarded(path, b"new report", is_recognized=True)
    path.write_bytes(b"edited report")
    with pytest.raises(InputError, match="was edited"):
        write_guarded(path, b"third report", is_recognized=True)


def test_guard_survives_truncated_ledger(tmp_path):
    (tmp_path / LEDGER_NAME).write_bytes(b"\n12ab\xff")
    for content in (b"first", b"second"):
        write_guarded(tmp_path / "a.csv", content)
    assert (tmp_path / "a.csv").read_bytes() == b"second"


def test_guard_rejects_dangling_symlink_and_wrong_suffix(tmp_path):
    (tmp_path / "a.json").symlink_to(tmp_path / "unmounted.json")
    with pytest.raises(InputError, match="already exists"):
        OutputGuard().check_file(tmp_path / "a.json")
    with pytest.raises(InputError, match=r"suffix must be \.json"):
        OutputGuard(overwrite=True).check_file(tmp_path / "a.mp4", [".json"])


def test_hash_file_covers_whole_content(tmp_path):
    content = random.Random(0).randbytes(1_000_003)
    (tmp_path / "file").write_bytes(content)
    assert hash_file(tmp_path / "file") == xxhash.xxh3_128_hexdigest(content)


def test_run_feature_cache_is_recognized_by_position_or_marker(tmp_path):
    cache_directory, shared_directory = tmp_path / "features", tmp_path / "shared"
    cache_directory.mkdir()
    shared_directory.mkdir()
    assert not is_run_feature_cache(cache_directory)
    (tmp_path / "config.json").touch()
    (tmp_path / "videos.json").touch()
    assert is_run_feature_cache(cache_directory) and not is_run_feature_cache(shared_directory)
    mark_run_feature_cache(shared_directory)
    assert is_run_feature_cache(shared_directory)
