"""The process behind `load()`."""

from feedline.system import machine

if __name__ == "__main__":
    with machine.starting_up():  # Frozen objects also stay shared with the workers, which are forks of this process.
        from feedline.service.daemon import serve_parent
    serve_parent()
