"""Checks that another host would make exactly the same bytes as this one."""

import contextlib
import functools
import os
import secrets
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from feedline.core.errors import shown
from feedline.core.files import Locator, edition
from feedline.loader.sessions import Task
from feedline.pipeline.datasets import Dataset
from feedline.protocol.messages import Factory, FileProbe, Join, Joined, ProbeFiles
from feedline.storage.fingerprint import probed_rows, probes_of

Versions = Callable[[], Mapping[str, str]]
_REMEMBERED = 1 << 16


class HostCheck:
    def __init__(self, datasets: Mapping[str, Dataset], versions: Versions, factories: Sequence[Factory]) -> None:
        self._factories = list(factories)
        self._datasets = [dataset for dataset in datasets.values() if dataset.catalog.images]
        self._versions = functools.cache(versions)
        self._probes: dict[Locator, str] = {}
        self.instance_id = 1 + secrets.randbits(62)

    def probe_request(self) -> ProbeFiles:
        return ProbeFiles(
            self.instance_id, [each.catalog.first.listed(probed_rows(len(each.catalog))) for each in self._datasets]
        )

    def welcome(self) -> Joined:
        return Joined(self._are_archives_as_indexed(), self._factories)

    def _are_archives_as_indexed(self) -> bool:
        """Whether no archive has been rewritten. A host on shared storage would mistake a rewritten one for a copy."""
        columns = [column for each in self._datasets for column in each.catalog.images.values()]
        for home in {home for column in columns for home in column.homes if home.edition}:
            with contextlib.suppress(OSError):  # The path may be a URL.
                if edition(os.stat(home.path)) != home.edition:
                    return False
        return True

    def against_versions(self, join: Join) -> str:
        """Returns the reason to reject the host for its versions, or an empty string."""
        theirs = dict(join.versions)
        for name, version in self._versions().items():
            if theirs.get(name) != version:
                if name.startswith("the transform"):
                    has = f"has {theirs[name]}" if name in theirs else "lacks it"
                    return f"For {name}, the daemon has {version}, and this host {has}. Give both the same --transform."
                return (
                    f"For {name}, the daemon has {version}, and this host {theirs.get(name, 'none')}, which could "
                    "change pixels. Use the same on both."
                )
        return ""

    def against_data(self, join: Join) -> str:
        files: list[Locator] = []
        for dataset in self._datasets:
            own = dataset.catalog.first.locators(probed_rows(len(dataset.catalog)))
            self._probes = dict(zip(own, dataset.probes, strict=True)) | self._probes
            # Probing again would hold up the loader for long if the store is down.
            theirs = zip(own, join.probes[len(files) :], strict=False)
            by_url = {file: probe for file, probe in theirs if file.is_remote}
            if not any(by_url.values()) and (file := next(filter(self._probes.get, by_url), None)):
                remedy = "Give it the daemon's libraries, endpoint and credentials."
                return f"This host cannot read {shown(file.path)}. {remedy}"
            files += own
        return self._against(files, join.probes)

    def against_failure(self, task: Task, seen: list[FileProbe]) -> str:
        """Returns the reason to reject a host whose bad files differ from ours: no batch may depend on its host."""
        columns = [*task.session.stream_data.files, *task.session.stream_data.members]
        files = [columns[each.source].locators(np.array([each.frame]))[0] for each in seen]
        return self._against(files, [each.probe for each in seen])

    def _against(self, files: Sequence[Locator], probes: Sequence[str]) -> str:
        """Compares probes. A mismatch with a cached probe is probed again: the file may have changed on both hosts."""
        mismatched = {file: probe for file, probe in zip(files, probes, strict=True) if self._probes.get(file) != probe}
        if len(self._probes) > _REMEMBERED:
            self._probes.clear()
        self._probes.update(zip(mismatched, probes_of(list(mismatched)), strict=True))
        for file, probe in mismatched.items():
            if self._probes[file] not in ("", probe):
                return (
                    f"This host {'has other content in' if probe else 'cannot read'} {shown(file.path)}. "
                    "Give it the daemon's data, at the same path."
                )
        return ""
