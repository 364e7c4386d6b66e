import json
import os
import re
import shutil

import numpy as np
import pytest

import feedline
from tests.recordings import angle_at, udacity_rows, write_old_tub, write_tub, write_udacity

pytestmark = pytest.mark.filterwarnings("error")
TIMES = [0, 1000, 2000, 3001, 3070, 500]  # Across a new year, then a gap, then a step back.
HEADER = ["center", "left", "right", "steering", "throttle", "brake", "speed"]


def joined(rows, separator=","):
    return "".join(separator.join(row) + "\n" for row in rows)


def commas(rows):
    return [row[:3] + [cell.replace(".", ",") for cell in row[3:]] for row in rows]


SAVED_AS = {
    "plain": joined,
    "spaces": lambda rows: joined(rows, ", "),
    "mixed": lambda rows: (
        joined(rows[:2], ", ") + "".join(", ".join(r[:3]) + "," + ",".join(r[3:]) + "\n" for r in rows[2:])
    ),
    "header": lambda rows: joined([HEADER, *rows]).replace("C:\\Données\\my run\\IMG\\", " IMG/"),
    "other header": lambda rows: joined([[*HEADER[:3], "Angle", "Gas", "Reverse", "mph"], *rows]),
    "other header and order": lambda rows: joined(
        [r[::-1] for r in [["centercam", *HEADER[1:3], "steer", *HEADER[4:]], *rows]]
    ),
    "other order": lambda rows: joined([row[::-1] for row in [HEADER, *rows]]),
    "Mac": lambda rows: joined(rows).replace("C:\\Données\\my run\\IMG\\", "/Users/me/IMG/"),
    "a comma in a folder": lambda rows: joined(rows).replace("my run", "run, 2"),
    "decimal commas": lambda rows: joined(commas(rows), ", "),
    "semicolons": lambda rows: "Lap 1;;;;;;\n" + joined(commas(rows), ";"),
    "Windows": lambda rows: joined(rows).replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "UTF-16": lambda rows: joined(rows, "\t").encode("utf-16"),
}


@pytest.mark.parametrize("how", SAVED_AS)
def test_a_udacity_log_however_it_was_saved(tmp_path, how):
    rows = udacity_rows(tmp_path, TIMES)
    content = SAVED_AS[how](rows)
    (tmp_path / "driving_log.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    for source in (tmp_path, tmp_path / "driving_log.csv"):
        table = feedline.index(source)
        assert table.columns[0] == "center" and sorted(table.columns) == sorted([*HEADER, "episode", "step"])
        for name, cells in zip(HEADER, zip(*rows, strict=True), strict=True):
            if name in HEADER[:3]:
                assert table[name].tolist() == [f"{tmp_path}/IMG/" + cell.split("\\")[-1] for cell in cells]
            else:
                assert np.array_equal(table[name], np.float32(cells)) and table[name].dtype == np.float32
        assert (table["episode"].tolist(), table["step"].tolist()) == ([0, 0, 0, 1, 1, 2], [0, 1, 2, 0, 1, 0])


@pytest.mark.parametrize(
    ("numbers", "outcome"),
    [
        ("-0,25,0,75,0,12,5", "not clear which commas"),
        ("0,0,0,7,9E-05", "not clear which commas"),
        ("-0,25,0,75,0,5,12,5", [-0.25, 0.75, 0.5, 12.5]),
        ("-0,25,1,0,30", [-0.25, 1, 0, 30]),
        ("0,,0,3", "'throttle' is empty"),
        ("x,1,0,3", "'steering' is 'x', which is no number"),
        ("0,1", "'brake' is empty"),
    ],
)
def test_bare_commas_are_read_only_where_they_have_one_meaning(tmp_path, numbers, outcome):
    first, second = udacity_rows(tmp_path, [0, 70])
    (tmp_path / "lap.csv").write_text(joined([first, [*second[:3], numbers]]))
    if isinstance(outcome, str):
        pytest.raises(feedline.DataError, feedline.index, tmp_path / "lap.csv").match(r"lap\.csv, line 2: .*" + outcome)
    else:
        table = feedline.index(tmp_path / "lap.csv")
        assert [table[name][1] for name in HEADER[3:]] == outcome


def test_a_log_in_a_legacy_code_page_takes_its_encoding(tmp_path):
    (tmp_path / "driving_log.csv").write_bytes(joined(udacity_rows(tmp_path, TIMES)).encode("cp1252"))
    with pytest.warns(feedline.FeedlineWarning, match="is read as Windows-1252"):
        assumed = feedline.index(tmp_path)
    assert assumed["center"].tolist() == feedline.index(tmp_path, encoding="cp1252")["center"].tolist()


def test_numbers_that_a_spreadsheet_has_mangled_are_refused(tmp_path):
    first, second = udacity_rows(tmp_path, [0, 70])

    def index(steering, **options):
        (tmp_path / "driving_log.csv").write_text(joined([first, [*second[:3], steering, "1", "0", "30.5"]], ";"))
        return feedline.index(tmp_path, **options)

    for cell in ("-1.234.567", "-1234567"):
        pytest.raises(feedline.DataError, index, cell).match(r"line 2: 'steering' .* within -1\.\.1")
    with pytest.warns(feedline.FeedlineWarning, match='types={"steering": "number"}'):
        assert index("-12.5")["steering"][1] == -12.5
    degrees = index("-12.1", types={"steering": "number"}, label="steering")
    assert degrees["label"][1] == degrees["steering"][1] == -12.1


@pytest.mark.parametrize(("written", "root"), [("track/", None), ("D:\\laps\\track\\", None), ("IMG/", "track")])
def test_a_log_whose_images_are_in_another_folder(tmp_path, written, root):
    log = joined(udacity_rows(tmp_path, TIMES)).replace("C:\\Données\\my run\\IMG\\", written)
    (tmp_path / "driving_log.csv").write_text(log)
    (tmp_path / "IMG").rename(tmp_path / "track")
    table = feedline.index(tmp_path, root=root)
    assert sorted(path for camera in HEADER[:3] for path in table[camera]) == sorted(map(str, tmp_path.glob("track/*")))


def test_format_overrides_what_is_detected(tmp_path):
    write_udacity(tmp_path, [0, 70])
    assert (feedline.index(tmp_path, format="folder").classes, len(feedline.index(tmp_path, format="folder"))) == (
        ["IMG"],
        6,
    )
    assert "steering" not in feedline.index(tmp_path / "driving_log.csv", format="manifest", label="column4")
    pytest.raises(feedline.DataError, feedline.index, tmp_path, format="tub").match("manifest.json")
    pytest.raises(feedline.OptionError, feedline.index, tmp_path, format="x").match('"udacity"')


def expect(table, indexes, episodes):
    assert (table["_index"].tolist(), table["episode"].tolist()) == (indexes, episodes)
    assert np.array_equal(table["user/angle"], np.float32([angle_at(index) for index in indexes]))
    assert [os.path.basename(path).split("_")[0] for path in table["cam/image_array"]] == list(map(str, indexes))
    assert all(map(os.path.exists, table["image"]))
    assert (table["user/throttle"].dtype, table["user/mode"][0]) == (np.float32, "user")


def test_a_tub_trusts_its_records_and_not_its_counts(tmp_path):
    write_tub(tmp_path, [*range(500, 511), 520], deleted=[502, 3], per_catalog=1, session=lambda index: index > 507)
    (tmp_path / "catalog_4.catalog").write_text('{"__empty__": true}\n')
    manifest = tmp_path / "manifest.json"
    manifest.write_text(manifest.read_text().replace(', "catalog_11.catalog"', ""))
    for source in (tmp_path, manifest):
        expect(
            feedline.index(source), [500, 501, 503, 505, 506, 507, 508, 509, 510, 520], [0, 0, 1, 2, 2, 2, 3, 3, 3, 4]
        )


def test_a_tub_after_a_power_cut(tmp_path):
    catalog = write_tub(tmp_path, range(8)) / "catalog_0.catalog"
    lines = catalog.read_text().splitlines()
    catalog.write_text(
        "\n".join([lines[0], "\0" * 3000, lines[2], lines[3][:30] + lines[4], *lines[5:7], lines[7][:50]])
    )
    with pytest.warns(feedline.FeedlineWarning, match=r"catalog_0\.catalog is damaged in lines 2, 4 and 7"):
        expect(feedline.index(tmp_path), [0, 2, 5, 6], [0, 1, 2, 2])
    catalog.write_text("\n".join(lines).replace(str(angle_at(2)), '"left"'))
    pytest.raises(feedline.DataError, feedline.index, tmp_path).match("catalog, line 3: 'user/angle' is 'left'")
    catalog.write_text("\n".join(lines).replace(str(angle_at(2)), "null"))
    with pytest.warns(feedline.FeedlineWarning, match="line 3: 'user/angle' is empty"):
        assert np.isnan(feedline.index(tmp_path)["user/angle"]).tolist() == [i == 2 for i in range(8)]
    (tmp_path / "manifest.json").write_text((tmp_path / "manifest.json").read_text().partition("{}")[0])
    pytest.raises(feedline.DataError, feedline.index, tmp_path).match(r"manifest\.json is damaged")


def test_an_old_tub_is_in_numeric_order(tmp_path):
    write_old_tub(tmp_path, [1, 2, 3, 9, 10, 11, 12])
    (tmp_path / "exclude.json").write_text("[2]")
    (tmp_path / "record_12.json").write_text("")
    with pytest.warns(feedline.FeedlineWarning, match=r"record_12\.json"):
        expect(feedline.index(tmp_path), [1, 3, 9, 10, 11], [0, 1, 2, 2, 2])


def test_tubs_together_in_every_way_of_naming_them(tmp_path):
    tubs = [write_tub(tmp_path / "data/tub_1", [0, 1]), write_tub(tmp_path / "data/tub_2", [2, 3, 7])]
    archives = [shutil.make_archive(tmp_path / "all", kind, tmp_path, "data") for kind in ("gztar", "zip", "tar")]
    tables = list(map(feedline.index, tubs))
    for source in (tubs, tables, tmp_path / "data", tmp_path / "data/tub_*", tmp_path / "data/tub_{1..2}", *archives):
        expect(feedline.index(source), [0, 1, 2, 3, 7], [0, 0, 1, 1, 2])
    with pytest.warns(feedline.FeedlineWarning, match="'_(session_id|timestamp_ms)' is left out"):
        expect(feedline.index([tubs[1], write_old_tub(tmp_path / "old", [8])]), [2, 3, 7, 8], [0, 0, 1, 2])


def test_the_sample_recordings(real_data):
    drive = feedline.index(real_data / "drive")
    rows = [line.split(",") for line in (real_data / "drive/driving_log.csv").read_text().splitlines()]
    assert np.array_equal(drive["steering"], np.float32([row[3] for row in rows])) and len(drive) == 250
    assert all(os.path.exists(path) for camera in HEADER[:3] for path in drive[camera])
    european = feedline.index(real_data / "awkward/decimal_commas")
    assert np.allclose([european["steering"], european["speed"]], [[0, -0.25, 0.1], [0.000079, 12.5, 30.19]])
    with pytest.warns(feedline.FeedlineWarning, match="lines 4 and 10"):
        damaged = feedline.index(real_data / "awkward/damaged_tub")
    assert np.allclose(damaged["user/angle"], [0, 0.2, 0.4, 0.5, 0.7, 0.8]) and len(set(damaged["episode"])) == 4
    assert feedline.index(real_data / "tub_v2.tar.gz")["_index"].tolist() == list(range(1000))
    old = sorted((real_data / "tub_v1").glob("record_*"), key=lambda path: int(re.findall(r"\d+", path.name)[0]))
    names = [json.loads(path.read_text())["cam/image_array"] for path in old]
    assert list(map(os.path.basename, feedline.index(real_data / "tub_v1")["image"])) == names
