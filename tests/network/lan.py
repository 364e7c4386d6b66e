"""Hosts on a switch, each with namespaces of its own. None has a route to anywhere else."""

import contextlib
import json
import os
import shutil
import subprocess

import psutil
import pytest

from tests.processes import COMMAND, isolated, python, wait_until

TRAINER = """
    import hashlib, itertools, json, sys, feedline
    with eval(sys.argv[1]) as stream:
        batches = (batch for _ in itertools.count() for batch in stream)
        for line in sys.stdin:
            taken = itertools.islice(batches, int(line))
            print(json.dumps([hashlib.sha256(b"".join(b[k].tobytes() for k in sorted(b))).hexdigest() for b in taken]))
            sys.stdout.flush()
"""


class Host:
    """All that runs on it ends with its first process."""

    def __init__(self, ip=None):
        command = isolated("--net", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc")
        self.ip, self._started = ip, []
        self._holder = subprocess.Popen(
            [*command, "sh", "-c", "echo; exec cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self._holder.stdout.readline()
        self.pid = psutil.Process(self._holder.pid).children()[0].pid
        self.prefix = [
            "nsenter",
            "--target",
            str(self.pid),
            "--net",
            "--mount",
            "--uts",
            "--pid",
            f"--wdns={os.getcwd()}",
        ]
        self.run("ip", "link", "set", "lo", "up")

    def run(self, *command, check=True, **keywords):
        done = subprocess.run(
            [*self.prefix, *map(str, command)], capture_output=True, text=True, timeout=120, **keywords
        )
        assert not (check and done.returncode), done.stderr
        return done

    def start(self, *command, **keywords):
        self._started.append(subprocess.Popen([*self.prefix, *map(str, command)], text=True, **keywords))
        return self._started[-1]

    def feedline(self, word, *arguments, **keywords):
        """Waits for a line with this word."""
        process = self.start(*COMMAND, *arguments, stdout=subprocess.PIPE, **keywords)
        assert word in process.stdout.readline()
        return process

    def status(self, *arguments):
        return json.loads(self.run(*COMMAND, "status", "--json", *arguments).stdout)

    def processes(self):
        own, found = os.readlink(f"/proc/{self.pid}/ns/pid"), []
        for process in psutil.process_iter():
            with contextlib.suppress(OSError, psutil.Error):
                if os.readlink(f"/proc/{process.pid}/ns/pid") == own and process.status() != psutil.STATUS_ZOMBIE:
                    found.append((process, " ".join(process.cmdline())))
        return found

    def power_off(self):
        self._holder.kill()
        for process in (self._holder, *self._started):
            process.wait(60)
            for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
                with contextlib.suppress(OSError):
                    pipe.close()


def inner(process):
    """The command that `nsenter` waits for."""
    return wait_until(psutil.Process(process.pid).children)[0]


class Lan:
    def __init__(self):
        if not (shutil.which("ip") and shutil.which("nsenter")):
            pytest.skip("network namespaces need ip (iproute2) and nsenter (util-linux)")
        self._switch, self._hosts = Host(), []
        if self._switch.run("ip", "link", "add", "switch", "up", "type", "bridge", check=False).returncode:
            self.close()
            pytest.skip("this kernel cannot make a bridge")

    def host(self, name):
        host = Host(f"10.77.0.{len(self._hosts) + 1}")
        self._hosts.append(host)
        host.port = f"port{len(self._hosts)}"
        # The switch has process numbers of its own, so the host's namespace is handed over as a descriptor.
        with open(f"/proc/{host.pid}/ns/net") as net:
            peer = "peer", "name", "eth0", "netns", f"/proc/self/fd/{net.fileno()}"
            self._switch.run("ip", "link", "add", host.port, "type", "veth", *peer, pass_fds=[net.fileno()])
        self._switch.run("ip", "link", "set", host.port, "master", "switch", "up")
        host.run("sh", "-ec", f"ip address add {host.ip}/24 dev eth0; ip link set eth0 up; hostname {name}")
        return host

    def cut(self, host):
        """Its packets vanish, and it sees no change in its link."""
        self._switch.run("ip", "link", "set", host.port, "nomaster")

    def heal(self, host):
        self._switch.run("ip", "link", "set", host.port, "master", "switch")

    def close(self):
        for host in (*self._hosts, self._switch):
            host.power_off()


class Trainer:
    """Takes batches from the stream that an expression opens, and keeps their digests."""

    def __init__(self, expression, host=None, **keywords):
        start = host.start if host else lambda *command, **rest: subprocess.Popen(command, text=True, **rest)
        self.process = start(*python(TRAINER, expression), stdin=subprocess.PIPE, stdout=subprocess.PIPE, **keywords)
        self.digests = []

    def ask(self, batches):
        print(batches, file=self.process.stdin, flush=True)

    def wait(self):
        self.digests += json.loads(self.process.stdout.readline())

    def take(self, batches):
        self.ask(batches)
        self.wait()

    def finish(self):
        self.process.communicate(timeout=60)
        assert self.process.returncode == 0
        return self.digests
