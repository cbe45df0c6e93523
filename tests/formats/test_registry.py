import pytest

from deformstruct_jax.core.annotations import AnnotationRow
from deformstruct_jax.core.types import Segment
from deformstruct_jax.formats import registry
from deformstruct_jax.formats.registry import FileFormat, Writer, register_format
from deformstruct_jax.formats.writing import write_segments


@pytest.fixture(autouse=True)
def isolate_registry(monkeypatch):
    monkeypatch.setattr(registry, "_FORMATS", {item.name: item for item in registry.list_formats()})


@pytest.mark.parametrize(
    "duplicate",
    [FileFormat("ELAN"), FileFormat("new", {".eaf": print}), FileFormat("new", writer=Writer(".eaf", print))],
)
def test_register_format_rejects_duplicates(duplicate):
    with pytest.raises(ValueError, match="'ELAN' already has"):
        register_format(duplicate)


def test_registered_format_is_read_and_written(parse_file, tmp_path):
    def read_file(path, context):
        return [AnnotationRow(context.default_video, 1, 2, path.read_text(), str(path), 1)]

    writer = Writer(".new", lambda timelines, _: timelines["a"][0].label.encode())
    register_format(FileFormat("new", {".new": read_file}, writer))
    (path,) = write_segments(tmp_path / "out.new", {"a": [Segment(1, 2, "jump")]})
    assert parse_file(path.read_bytes(), "a.new") == [("a", 1, 2, "jump")]
