"""Episodes made for the tests, and a reader and a writer of the original log format that share no code with ours."""

import pickle
import struct

import cv2
import gymnasium as gym
import numpy as np

from feedline.rl import EventLog
from tests.pictures import noise


def frame(episode, step, height=12, width=16):
    """Its first two pixels say which it is."""
    picture = noise(1000 * episode + step, height, width)
    picture[0, :2] = np.uint8([episode + 1, step + 1])[:, None]
    return picture


def reward(episode, step):
    return float(1 + episode + step / 4)


def write_log(path, lengths, truncated=(), first=0):
    with EventLog(path, True) as log:
        for episode, length in enumerate(lengths, first):
            log.add_just_state(frame(episode, 0), {"gaze": [episode, 0]})
            for step in range(length):
                columns = {"gaze": [episode, step + 1], "values": np.float32([step, 1, 2])}
                log.add(frame(episode, step + 1), step % 3, reward(episode, step), columns)
            log.reset(truncated=episode in truncated)
    return path


def fields(data):
    """A protobuf message as lists of raw values by field number."""

    def varint():
        nonlocal at
        value = shift = 0
        while True:
            byte, at = data[at], at + 1
            value, shift = value | (byte & 127) << shift, shift + 7
            if byte < 128:
                return value

    found, at = {number: [] for number in (1, 2, 3)}, 0
    while at < len(data):
        number, kind = divmod(varint(), 8)
        if kind == 0:
            value = varint()
        else:
            length = 4 if kind == 5 else varint()
            value, at = data[at : at + length], at + length
        found.setdefault(number, []).append(struct.unpack("<f", value)[0] if kind == 5 else value)
    return found


def original_episodes(data):
    """Each as a list of its events' fields."""
    episodes = []
    while data:
        [length] = struct.unpack("<i", data[:4])
        assert length <= len(data) - 4
        episodes.append([fields(event) for event in fields(data[4 : 4 + length])[1]])
        data = data[4 + length :]
    return episodes


def original_log(episodes):
    """From lists of (state, action, reward); a state is (H, W, 3, cameras, repeats) in uint8, or poses."""

    def varint(value):
        return bytes([value & 127 | 128]) + varint(value >> 7) if value > 127 else bytes([value])

    def nested(number, parts):
        return b"".join(bytes([8 * number + 2]) + varint(len(part)) + part for part in parts)

    def floats(number, values):
        return b"".join(struct.pack("<Bf", 8 * number + 5, value) for value in values)

    def render(rgb):
        png = cv2.imencode(".png", cv2.cvtColor(np.ascontiguousarray(rgb), cv2.COLOR_RGB2BGRA))[1].tobytes()
        return b"\x08" + varint(len(rgb)) + b"\x10" + varint(rgb.shape[1]) + nested(3, [png])

    def event(state, action, reward):
        if state.ndim == 3:
            states = [floats(1, cart) + floats(2, pole) for cart, pole in state]
        else:
            states = [nested(3, map(render, cameras)) for cameras in state.transpose(4, 3, 0, 1, 2)]
        return floats(1, action) + nested(2, states) + floats(3, [] if reward is None else [reward])

    records = [nested(1, [event(*each) for each in events]) for events in episodes]
    return b"".join(struct.pack("<i", len(record)) + record for record in records)


def run(number, steps, height=30, width=20, **more):
    values = np.random.default_rng(number).random((len(steps), 3))
    contents = {"frames": [frame(number, step, height, width) for step in steps], "action_values": values.tolist()}
    return (
        contents | {"actions": [step % 3 for step in steps], "rewards": [reward(number, step) for step in steps]} | more
    )


def pickled(contents, protocol=2):
    return pickle.dumps(contents, protocol)


class Screen(gym.Env):
    """It draws into one buffer, as emulators do. Its episodes have `length` steps, and end as `ending` says."""

    observation_space = gym.spaces.Box(0, 255, (12, 16, 3), np.uint8)

    def __init__(self, length=5, ending="terminated"):
        self.action_space = gym.spaces.Discrete(3)
        self.length, self.ending, self.buffer, self.actions = length, ending, np.zeros((12, 16, 3), np.uint8), []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode, self.step_number = int(self.np_random.integers(200)), 0
        self.buffer[:] = frame(self.episode, 0)
        return self.buffer, {"lives": 3}

    def step(self, action):
        self.actions.append(action)
        self.step_number += 1
        self.buffer[:] = frame(self.episode, self.step_number)
        is_over = self.step_number >= self.length
        flags = is_over and self.ending == "terminated", is_over and self.ending == "truncated"
        return self.buffer, reward(0, self.step_number - 1), *flags, {"lives": 3 - self.step_number}
