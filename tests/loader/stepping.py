from feedline.loader.scheduler import Scheduler


class SteppedScheduler(Scheduler):
    def handle(self, peer, message, now, key=""):
        """All that follows from one message."""
        self.take(peer, message, now, key)
        return self.flush(now)
