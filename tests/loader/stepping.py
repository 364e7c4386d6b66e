from feedline.loader.scheduler import Scheduler
from feedline.protocol import wire


class SteppedScheduler(Scheduler):
    def handle(self, peer, message, now, key=""):
        """All that follows from one message. It passes through the wire, so its parts may be given as tuples."""
        self.take(peer, wire.decode(wire.encode(message)), now, key)
        return self.flush(now)
