"""Counts the frames that workers decode, at the interface to the sequences."""

import collections

_CODE = """
    import os, signal
    from feedline.core import time_limits
    from feedline.imaging import sequences

    time_limits.CLAIMED_GROUP = 60  # On a busy machine, a group must not be decoded twice for being slow.

    class Logged:
        def __init__(self, home, stamp, opened=sequences.opened):
            self.sequence, self.name = opened(home, stamp), os.fsdecode(home.path)
            self.group_of = self.sequence.group_of

        def __len__(self):
            return len(self.sequence)

        def read(self, frames, decoder):
            with open({log!r}, "a") as log:
                print(self.name, self.group_of(frames[0]).start, len(frames), file=log)
            for count, each in enumerate(self.sequence.read(frames, decoder)):
                yield each
                if count == 3 and os.path.exists({log!r} + ".signal"):
                    with open({log!r} + ".signal") as file:
                        number = int(file.read())
                    os.rename(file.name, file.name + ".sent")
                    os.kill(os.getpid(), number)

    sequences.opened = Logged
"""


class DecodingLog:
    def __init__(self, in_children, folder):
        self._path = folder / "decoded.log"
        self._path.touch()
        in_children(_CODE.format(log=str(self._path)))

    def signal_within_a_group(self, number):
        """Has one worker get this signal after the fourth frame of a group. Returns a file that then appears."""
        self._path.with_suffix(".log.signal").write_text(str(int(number)))
        return self._path.with_suffix(".log.signal.sent")

    def take(self):
        """Returns how many passes each file's groups have had since the last call, and how many frames they gave."""
        lines = [line.rsplit(" ", 2) for line in self._path.read_text().splitlines()]
        self._path.write_text("")
        return collections.Counter((name, int(start)) for name, start, _ in lines), sum(int(n) for _, _, n in lines)
