"""`feedline dump`."""

import re
from pathlib import Path
from typing import Any

import click
import numpy as np

from feedline.cli import summary
from feedline.core.errors import DataError, OptionError, listed, shown

_OVERLAY_SIDE = 200


@click.command()
@click.argument("log")
@click.option("--episodes", metavar="N,N-M", help="Only these, counted from 0. By default, all.")
@click.option("--echo", is_flag=True, help="Print every event.")
@click.option("--img-output-dir", metavar="FOLDER", help="Write each picture as ep_00000/c0/e00000_r0.png.")
@click.option("--img-debug-overlay", is_flag=True, help="Draw the episode, the step and the action on each picture.")
def dump(log: str, episodes: str | None, echo: bool, img_output_dir: str | None, img_debug_overlay: bool) -> None:
    """Show what an event log holds, and its totals."""
    from feedline.formats.events import framing

    if img_debug_overlay and not img_output_dir:
        raise OptionError("--img-debug-overlay draws on the pictures of --img-output-dir. Pass that too.")
    wanted = _ranges(episodes)
    count = chosen = events = pictures = 0
    reward = 0.0
    for count, (_, _, episode) in enumerate(framing.records(log), 1):
        if wanted and not any(count - 1 in each for each in wanted):
            continue
        chosen, events = chosen + 1, events + len(episode.event)
        for step, event in enumerate(episode.event):
            reward += event.reward
            try:
                if echo:
                    is_last = step == len(episode.event) - 1
                    ending = (", truncated" if episode.truncated else ", terminated") if is_last else ""
                    click.echo(f"episode {count - 1} event {step}: {_described(event)}{ending}")
                if img_output_dir:
                    pictures += _write_pictures(Path(img_output_dir), count - 1, step, event, img_debug_overlay)
            except ValueError as error:
                raise DataError(f"{shown(log)}, episode {count - 1}, event {step} is damaged: {error}.") from None
    if beyond := [each.start for each in wanted if each.start >= count]:
        raise OptionError(f"--episodes names {listed(beyond)}, and {shown(log)} has {count:,}, counted from 0.")
    part, total = f" of {count:,}" * bool(wanted), summary.number(reward)
    click.echo(f"{chosen:,} episodes{part}, {events:,} events, {events - chosen:,} steps, total reward {total}")
    if img_output_dir:
        click.echo(f"Wrote {pictures:,} pictures to {shown(img_output_dir)}.")


def _ranges(text: str | None) -> list[range]:
    found = [
        re.fullmatch(r"\s*(\d{1,18})(?:-(\d{1,18}))?\s*", part) for part in ([] if text is None else text.split(","))
    ]
    ranges = [range(int(each[1]), int(each[2] or each[1]) + 1) for each in found if each]
    if len(ranges) < len(found) or not all(ranges):
        raise OptionError(f'--episodes takes numbers and rising ranges, such as "0,4-7"; got {text!r}.')
    return ranges


def _described(event: Any) -> str:
    from feedline.formats.events import schema

    values: dict[str, Any] = {"action": event.action[:], "reward": event.reward} if event.HasField("reward") else {}
    values |= schema.columns_of(event)
    if (state := schema.numeric_state(event)) is not None:
        values["state"] = state
    words = [f"{shown(name)} {np.round(np.asarray(each, float), 6).tolist()}" for name, each in values.items()]
    if event.state and (renders := event.state[0].render):
        words.append(f"{len(event.state)} repeats of {len(renders)} cameras, {renders[0].height}×{renders[0].width}")
    return ", ".join(words)


def _write_pictures(folder: Path, episode: int, step: int, event: Any, overlay: bool) -> int:
    for repeat, state in enumerate(event.state):
        for camera, render in enumerate(state.render):
            path = folder / f"ep_{episode:05}/c{camera}/e{step:05}_r{repeat}.png"
            png = _overlaid(render.png_bytes, f"{episode} {step}", event.action) if overlay else render.png_bytes
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(png)
            except OSError as error:
                raise OptionError(f"Cannot write {shown(path)}: {error.strerror}. Choose another folder.") from None
    return sum(len(state.render) for state in event.state)


def _overlaid(png: bytes, numbers: str, action: Any) -> bytes:
    """Draws `numbers` and the action as text, and its first two values as an arrow from the centre, right and up."""
    import cv2

    from feedline.rl._states import pixels_of

    picture = pixels_of(png)
    factor = -(-_OVERLAY_SIDE // min(picture.shape[:2]))
    picture = np.ascontiguousarray(picture[:, :, ::-1].repeat(factor, 0).repeat(factor, 1))
    height, width, _ = picture.shape
    lines = [(numbers, 18), (" ".join(f"{each:.2g}" for each in action), height - 8)]
    x, y = np.clip(np.nan_to_num([*action, 0, 0][:2]), -1, 1) * 0.4 * min(height, width)
    centre, tip = (width // 2, height // 2), (round(width // 2 + x), round(height // 2 - y))
    for colour, thickness in (((0, 0, 0), 3), ((0, 255, 255), 1)):  # Outlined, to show on any background.
        for text, down in lines:
            for shift in (-1, 1) if thickness > 1 else (0,):
                cv2.putText(
                    picture, text, (6 + shift, down + shift), cv2.FONT_HERSHEY_SIMPLEX, 0.5, colour, 1, cv2.LINE_AA
                )
        if action:
            cv2.arrowedLine(picture, centre, tip, colour, thickness, cv2.LINE_AA, tipLength=0.2)
    return cv2.imencode(".png", picture)[1].tobytes()
