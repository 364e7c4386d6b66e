"""Tubs, simulator logs and shards made for the tests. In each frame, a bright stripe lies where the car steers to."""

import datetime
import io
import json
import tarfile

import numpy as np

from tests.pictures import picture, write

START = datetime.datetime(2020, 12, 31, 23, 59, 58)


def angle_at(step):
    return round(float(0.8 * np.sin(step / 3.7)), 3)


def road(angle, seed, height=24, width=48):
    frame = picture(seed, height, width) // 4
    x = round((width - 1) * (0.5 + 0.4 * angle))
    frame[:, max(0, x - 2) : x + 3] = 230
    return frame


def udacity_rows(folder, milliseconds):
    """Writes the frames, and returns the log's rows with paths from someone's Windows."""
    rows = []
    for step, at in enumerate(milliseconds):
        stamp = (START + datetime.timedelta(milliseconds=at)).strftime("%Y_%m_%d_%H_%M_%S_%f")[:-3]
        paths = []
        for camera, shift in (("center", 0), ("left", 0.2), ("right", -0.2)):
            write(folder / f"IMG/{camera}_{stamp}.jpg", road(angle_at(step) + shift, step))
            paths.append(f"C:\\Données\\my run\\IMG\\{camera}_{stamp}.jpg")
        rows.append([*paths, str(angle_at(step)), "1", "0", "7.9E-05" if step == 0 else str(12.5 + step)])
    return rows


def write_udacity(folder, milliseconds):
    rows = udacity_rows(folder, milliseconds)
    (folder / "driving_log.csv").write_text("".join(",".join(row) + "\n" for row in rows))
    return folder


def tub_record(folder, index, **more):
    name = f"{index}_cam_image_array_.jpg"
    write(folder / name, road(angle_at(index), index))
    return {"cam/image_array": name, "user/angle": angle_at(index), "user/throttle": 1, "user/mode": "user", **more}


TUB_INPUTS = ["cam/image_array", "user/angle", "user/throttle", "user/mode"], ["image_array", "float", "float", "str"]


def write_tub(folder, indexes, deleted=(), per_catalog=1000, session=lambda index: "a"):
    indexes, names = list(indexes), []
    for at in range(0, len(indexes), per_catalog):
        records = [
            tub_record(folder / "images", i, _index=i, _timestamp_ms=1614850000000 + 50 * i, _session_id=session(i))
            for i in indexes[at : at + per_catalog]
        ]
        names.append(f"catalog_{len(names)}.catalog")
        (folder / names[-1]).write_text("".join(json.dumps(record, sort_keys=True) + "\n" for record in records))
    contents = {"paths": names, "current_index": 7, "max_len": per_catalog, "deleted_indexes": list(deleted)}
    (folder / "manifest.json").write_text("".join(json.dumps(line) + "\n" for line in [*TUB_INPUTS, {}, {}, contents]))
    return folder


def write_old_tub(folder, indexes):
    for index in indexes:
        record = tub_record(folder, index)
        (folder / f"record_{index}.json").write_text(json.dumps(record))
    (folder / "meta.json").write_text(json.dumps(dict(zip(("inputs", "types"), TUB_INPUTS, strict=True))))
    return folder


def write_tar(path, members, mode="w", **keywords):
    """Members are pairs of a name and bytes, or `TarInfo`s."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode, **keywords) as archive:
        for member in members:
            if isinstance(member, tarfile.TarInfo):
                archive.addfile(member)
            else:
                info = tarfile.TarInfo(member[0])
                info.size, info.mtime = len(member[1]), 1.5
                archive.addfile(info, io.BytesIO(member[1]))
    return path
