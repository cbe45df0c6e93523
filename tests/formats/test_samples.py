"""Files written by other tools, where they are available."""

import pytest

from deformstruct_jax.data.preview import read_annotations


@pytest.mark.parametrize(
    ("name", "point_count", "interval_count", "first_row"),
    [
        ("tools/boris_tabular_flies.csv", 1, 128, (44.111, 44.144, "wing_extension")),
        ("tools/elan.eaf", 0, 23, (0.83, 5.2, "convo start")),
        ("tools/audacity.txt", 0, 18, (0.101385, 0.36752, "SP")),
        ("gtea/single_frames/GTEA1.txt", 369, 0, (1.547714, "take")),
        ("gtea/point_labels/point_gaussian.csv", 367, 0, (3.2, "take")),
        ("thumos14/point_labels/point_gaussian.csv", 3003, 0, (71.7, "Billiards")),
    ],
)
def test_sample_file_gives_expected_rows(shared_directory, name, point_count, interval_count, first_row):
    parsed = read_annotations([shared_directory / "annotations" / name])
    assert (len(parsed[0]), len(parsed[1])) == (point_count, interval_count)
    assert (parsed[1] or parsed[0])[0][1:] == first_row
