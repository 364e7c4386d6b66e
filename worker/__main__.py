"""A worker process, or the template that workers are forked from, as its supervisor starts it."""

import importlib
import io
import os
import sys
import traceback
from typing import NoReturn

from feedline.core.errors import ServiceError
from feedline.imaging import opencv, precompiled
from feedline.system import children, compile_notice, machine
from feedline.worker.heartbeat import Heartbeat
from feedline.worker.settings import Role, TemplateSettings, WorkerSettings

_KERNELS = ("render", "scan")


def main() -> None:
    children.die_with_parent_thread()
    if children.is_orphaned():
        return
    role = children.settings_from_parent(Role)
    children.silence_decoders()
    opencv.prepare()
    if isinstance(sys.stdout, io.TextIOWrapper):  # A transform may print, and a worker ends without flushing.
        sys.stdout.reconfigure(line_buffering=True)
    if role.template:
        _run_template(role.template)
    if role.worker:
        _run_worker(role.worker)


def _run_template(settings: TemplateSettings) -> NoReturn:
    from feedline.worker import template

    def load() -> None:
        with machine.starting_up():  # Frozen objects also stay shared, since no worker's collector writes to them.
            # Kernels that are not compiled yet are left to the workers, which share that work, unless the user's code
            # may need them here.
            if settings.has_images and (settings.transforms is not None or all(map(precompiled.is_saved, _KERNELS))):
                importlib.import_module("feedline.worker.file_stream")
            from feedline.worker.process import preload

            preload(settings.transforms)

    status = 1
    try:
        if worker := template.serve(settings, load):
            _run_worker(worker)
        status = 0
    finally:
        # An error needs no report, since the supervisor tries again with fresh interpreters, which give theirs.
        # Exit handlers are skipped, because they could delete what other workers use, such as a temporary folder.
        os._exit(status)


def _run_worker(settings: WorkerSettings) -> None:
    try:
        heartbeat = Heartbeat(settings.fds.heartbeat, settings.threads_in_all)
        compile_notice.report = heartbeat.set_compiling
        with machine.starting_up():  # Otherwise each full collection would visit every imported object.
            # Importing a kernel compiles it unless it is cached. Odd and even workers go in opposite orders, so that on
            # the very first start each finds half of the kernels compiled by the other.
            for kernel in _KERNELS[:: -1 if settings.number % 2 else 1] if settings.has_images else ():
                getattr(precompiled, kernel)
            from feedline.worker.process import work
        work(settings, heartbeat)
    except BaseException as error:
        error_text = str(error) if isinstance(error, ServiceError) else traceback.format_exc()
        os.write(settings.fds.error_pipe, error_text[-3000:].encode(errors="replace"))
        os._exit(1)


if __name__ == "__main__":
    main()
