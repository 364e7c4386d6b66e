"""A small dataset in each format. Every value comes from SHAKE-128, so no library's version can change it."""

import hashlib
import io
import json
import pickle

import numpy as np
from PIL import Image

from feedline.rl import EventLog
from tests.recordings import TUB_INPUTS, write_tar


def numbers(seed, *shape):
    data = hashlib.shake_128(str(seed).encode()).digest(int(np.prod(shape)))
    return np.frombuffer(data, np.uint8).reshape(shape)


def scene(seed, height=40, width=56):
    """Coloured tiles with some grain."""
    tiles = numbers(("tiles", seed), 4, 4, 3)[np.arange(height) * 4 // height][:, np.arange(width) * 4 // width]
    return tiles // 4 * 3 + numbers(("grain", seed), height, width, 3) // 4


def ppm(pixels):
    """Unlike a compressed file, its bytes are the same everywhere, and a fingerprint probes those."""
    return b"P%d %d %d 255\n" % (6 if pixels.ndim == 3 else 5, pixels.shape[1], pixels.shape[0]) + pixels.tobytes()


def jpeg(pixels, orientation=1, mode="RGB", **options):
    file, exif = io.BytesIO(), Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(pixels).convert(mode).save(file, "JPEG", quality=92, exif=exif, **options)
    return file.getvalue()


def _write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def _angle(step):
    return (int(numbers(("angle", step), 1)[0]) - 128) / 128


def folder(root):
    for i in range(23):
        _write(root / ("ant", "bee", "bee")[i % 3] / f"{i:02}.ppm", ppm(scene(i)))
    return root


def damaged(root):
    for i in (4, 5, 16):
        _write(folder(root) / "bee" / f"{i:02}-bad.ppm", b"")
    return root


def many(root):
    """More samples than are shuffled by sorting."""
    _write(root / "0.ppm", ppm(scene(0, 1, 1)))
    return _write(root / "list.csv", "path,label\n" + "".join(f"0.ppm,{i % 7}\n" for i in range(5000)))


def photos(root):
    kinds = [{}, {"subsampling": 0}, {"subsampling": 1}, {"progressive": True}, {"mode": "L"}, {"orientation": 6}]
    for i in range(12):
        _write(root / f"{i:02}.jpg", jpeg(scene(i, 150 + 13 * i, 260 - 9 * i), **kinds[i % len(kinds)]))
    return root


def manifest(root):
    lines = ["path,side,seg,label,steering,action,weight,note"]
    for i in range(17):
        _write(root / f"front/{i}.ppm", ppm(scene(i)))
        _write(root / f"side/{i}.ppm", ppm(scene(-i, 20, 28)))
        _write(root / f"seg/{i}.pgm", ppm(scene(i)[:, :, 0] // 64))
        lines.append(f"front/{i}.ppm,side/{i}.ppm,seg/{i}.pgm,{'xyz'[i % 5 % 3]},{_angle(i)},{i % 3},{i % 4},row {i}")
    return _write(root / "list.csv", "\n".join(lines))


def json_lines(root):
    for i in range(9):
        _write(root / f"{i}.ppm", ppm(scene(i)))
    rows = [{"image": f"{i}.ppm", "pose": [i, _angle(i), 2], "episode": i // 5, "time": 1.6e9 + i} for i in range(9)]
    return _write(root / "rows.jsonl", "\n".join(map(json.dumps, rows)))


def udacity(root):
    lines = []
    for step in range(14):
        names = [
            f"{camera}_2020_01_02_10_00_{step // 9 * 5:02}_{70 * step:03}.jpg" for camera in ("center", "left", "right")
        ]
        for name in names:
            _write(root / "IMG" / name, ppm(scene(name)))
        lines.append(",".join([*(f"C:\\run\\IMG\\{name}" for name in names), f"{_angle(step)},1,0,{step}.5"]))
    _write(root / "driving_log.csv", "\n".join(lines))
    return root


def tub(root):
    records = []
    for i in [*range(130), *range(140, 260)]:
        _write(root / f"images/{i}_cam_image_array_.jpg", ppm(scene(i, 8, 12)))
        record = {"cam/image_array": f"{i}_cam_image_array_.jpg", "user/angle": _angle(i), "user/throttle": 0.5}
        records.append(record | {"user/mode": "user", "_index": i, "_timestamp_ms": 1614850000000 + 50 * i})
    _write(root / "catalog_0.catalog", "".join(json.dumps(record) + "\n" for record in records))
    lines = [*TUB_INPUTS, {}, {}, {"paths": ["catalog_0.catalog"], "deleted_indexes": [7]}]
    _write(root / "manifest.json", "".join(json.dumps(line) + "\n" for line in lines))
    return root


def shards(root):
    for shard in range(2):
        samples = [
            ((f"{shard}-{i}.ppm", ppm(scene((shard, i)))), (f"{shard}-{i}.cls", b"%d" % (i % 3))) for i in range(6)
        ]
        write_tar(root / f"{shard:03}.tar", [member for sample in samples for member in sample])
    return root


def _log(path, use_raw_pixels, state):
    path.parent.mkdir()
    with EventLog(path, use_raw_pixels) as log:
        for episode, length in enumerate([6, 1, 9]):
            log.add_just_state(state((episode, 0)), {"gaze": [episode, 0]})
            for step in range(1, length + 1):
                log.add(state((episode, step)), step % 3, step / 4, {"gaze": [episode, step]})
            log.reset(truncated=episode == 2)
    return path


def events(root):
    return _log(root / "pixels.log", True, lambda seed: scene(seed, 16, 20))


def states(root):
    return _log(root / "states.log", False, lambda seed: numbers(seed, 4) / np.float32(8))


def runs(root):
    for number, length in enumerate([7, 5]):
        run = {"frames": [scene((number, step)) for step in range(length)], "actions": [i % 3 for i in range(length)]}
        run |= {"action_values": (numbers(number, length, 3) / 8).tolist(), "rewards": [0.5] * length, "reward": number}
        _write(root / f"run_process_0_run_{number}_steps_{length}.pkl", pickle.dumps(run, 4))
    return root


def write_all(root):
    """The source of each dataset, by name."""
    writers = folder, damaged, many, photos, manifest, json_lines, udacity, tub, shards, events, states, runs
    return {write.__name__: write(root / write.__name__) for write in writers}


def noisy(sample, rng):
    """A transform that shows how each generator was seeded. The raw draws are the same in every version of NumPy."""
    import random

    draws = [int(rng.bit_generator.random_raw()) >> 33, random.getrandbits(31), np.random.randint(2**31)]
    return {"image": sample["image"][2:] ^ np.uint8(draws[0] % 256), "draws": draws, "twice": 2 * sample["index"]}
