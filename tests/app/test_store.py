import pytest
from hypothesis import given
from hypothesis import strategies as st

from deformstruct_jax.app.sheet import Annotation
from deformstruct_jax.app.store import AnnotationStore, Edit, SheetUnavailableError
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.names import get_stem
from tests.app.recordings import read_csv_rows


def make_click(time, label="walk"):
    return Annotation("a", time, time, label)


def read_times(path):
    return sorted(float(row["start"]) for row in read_csv_rows(path))


@pytest.fixture
def store(tmp_path):
    store = AnnotationStore(tmp_path / "clicks.csv", get_stem)
    store.apply_edit(Edit(add=[make_click(1), make_click(2)]))
    yield store
    store.release_lock()


@given(st.lists(st.tuples(st.sampled_from(["add", "remove", "restart", "save_old_copy"]), st.integers(0, 4))))
def test_sheet_equals_set_oracle_under_restarts_and_outdated_saves(tmp_path_factory, operations):
    path = tmp_path_factory.mktemp("store") / "clicks.csv"
    store, expected = AnnotationStore(path, get_stem), set()
    copies = [path.read_bytes()]
    for operation, number in operations:
        if operation == "restart":
            store.release_lock()
            store = AnnotationStore(path, get_stem)
        elif operation == "save_old_copy":
            path.write_bytes(copies[number % len(copies)])
            store.synchronize_content()
        else:
            store.apply_edit(Edit(**{operation: [make_click(number)]}))
            expected = expected | {number} if operation == "add" else expected - {number}
        assert read_times(path) == sorted(expected)
        copies.append(path.read_bytes())


def test_outdated_spreadsheet_save_keeps_both_sides_and_can_be_reverted(store):
    opened = store.path.read_text("utf-8-sig")
    store.apply_edit(Edit(add=[make_click(3)], remove=[make_click(1)]))
    store.path.write_text(opened.replace(",", ";").replace(".", ",") + "a.mp4;7,5;;café\n", "cp1252")
    store.apply_edit(Edit(add=[make_click(4)]))
    assert read_times(store.path) == [2, 3, 4, 7.5]
    assert make_click(7.5, "café") in store.content.by_video["a"]
    store.revert_merge()
    assert read_times(store.path) == [1, 2, 4, 7.5]


def test_row_deleted_in_current_copy_stays_deleted(store):
    store.path.write_bytes(b"".join(store.path.read_bytes().splitlines(keepends=True)[:-1]))
    store.apply_edit(Edit(add=[make_click(3)]))
    assert read_times(store.path) == [1, 3]
    assert store.merge_reversal is None


def test_extra_columns_survive_move_and_undone_deletion(store):
    store.path.write_text("video,start,end,label,revision 1,note\na,1,,walk,,limping\nother,5,,run,,=1+1\n")
    store.apply_edit(Edit(add=[make_click(2)], remove=[make_click(1)]))
    store.apply_edit(Edit(remove=[make_click(2)]))
    store.apply_edit(Edit(add=[make_click(2)]))
    assert {row["video"]: row["note"] for row in read_csv_rows(store.path)} == {
        "a": "limping",
        "other": "=1+1",
    }


def test_repeated_edit_id_is_ignored_after_restart_and_torn_journal_entry(store):
    edit = Edit(add=[make_click(3)])
    store.apply_edit(edit)
    with (store.state_directory / "journal.jsonl").open("ab") as file:
        file.write(b'\n{"revision":3,"edit":{"id":"x","ad')
    store.apply_edit(Edit(remove=[make_click(3)]))
    store.release_lock()
    AnnotationStore(store.path, get_stem).apply_edit(edit)
    assert read_times(store.path) == [1, 2]


def test_invalid_sheet_is_not_overwritten(store):
    valid = store.path.read_bytes()
    store.path.write_bytes(invalid := valid + b"a,soon,,walk\r\n")
    edit = Edit(add=[make_click(3)])
    with pytest.raises(SheetUnavailableError, match="row 4"):
        store.apply_edit(edit)
    assert store.path.read_bytes() == invalid
    store.path.write_bytes(valid)
    store.apply_edit(edit)
    assert read_times(store.path) == [1, 2, 3]


def test_edit_is_not_acknowledged_until_locked_sheet_is_written(store, monkeypatch):
    def raise_permission_error(*_):
        raise PermissionError("in use")

    edit = Edit(add=[make_click(3)])
    with monkeypatch.context() as patch:
        patch.setattr("pathlib.Path.replace", raise_permission_error)
        for _ in range(2):
            with pytest.raises(SheetUnavailableError, match="close it in other programs"):
                store.apply_edit(edit)
    store.apply_edit(edit)
    assert read_times(store.path) == [1, 2, 3]


def test_second_server_is_refused_and_deleted_sheet_starts_empty(store):
    with pytest.raises(InputError, match="has this sheet open"):
        AnnotationStore(store.path, get_stem)
    store.release_lock()
    store.path.unlink()
    assert AnnotationStore(store.path, get_stem).id != store.id
    assert read_times(store.path) == []
