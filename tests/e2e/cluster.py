"""Several hosts on this machine, each with its own network, name, pids and monotonic clock.

They lie in namespaces that reach nothing else, and all that runs on them ends with the process
that made them.
"""

import contextlib
import shutil
import subprocess
import time
from dataclasses import dataclass

import pytest
from support import run

# In seconds, the offsets of each host's monotonic and wall clocks, and how fast they drift.
CLOCKS = {"node0": (0, 0, 0), "node1": (1000, 7, 100e-6), "node2": (77, -3, -100e-6)}
NAMESPACES = ["--net", "--uts", "--ipc", "--mount"]


@dataclass
class Host:
    name: str
    address: str
    pid: int  # Of the `unshare` that holds the namespaces.

    def command(self, *words):
        inner = [f"--{kind}=/proc/{self.pid}/ns/{kind}_for_children" for kind in ("pid", "time")]
        return ["nsenter", "--target", self.pid, *NAMESPACES, *inner, "--wd=.", *words]

    def shell(self, script):
        return run(self.command("sh", "-ec", script))


class Cluster:
    """`head` has the switch, and the launchers run there. `agent` stands in for ssh."""

    def __init__(self, folder, stack):
        self.stack = stack
        self.began_ns = time.monotonic_ns()
        self.head = self.add_host("head", "10.0.0.254", 0)
        self.hosts = [
            self.add_host(name, f"10.0.0.{1 + n}", offset)
            for n, (name, (offset, _, _)) in enumerate(CLOCKS.items())
        ]
        self.connect(folder / "hosts")
        self.agent = self.write_agent(folder / "agent")

    def add_host(self, name, address, offset):
        script = f"hostname {name}; ip link set lo up; echo ready; read line"
        command = ["unshare", *NAMESPACES, "--time", f"--monotonic={offset}", "--fork"]
        # The head sees the others' processes, which is how its agent enters them.
        command += ["--pid", "--mount-proc"] * (name != "head") + ["bash", "-ec", script]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = self.stack.enter_context(subprocess.Popen(command, text=True, **pipes))
        if not process.stdout.readline():
            skip(process.stderr.read())
        return Host(name, address, process.pid)

    def connect(self, names):
        script = "ip link add eth0 type bridge"
        for host in self.hosts:
            script += f"; ip link add {host.name} type veth peer name eth0 netns {host.pid}"
            script += f"; ip link set {host.name} master eth0 up"
        result = run(self.head.command("sh", "-ec", script), status=None)
        if result.returncode != 0:
            skip(result.stderr)
        everyone = [self.head, *self.hosts]
        lines = [f"{host.address} {host.name}\n" for host in everyone]
        names.write_text("".join(["127.0.0.1 localhost\n", *lines]))
        for host in everyone:
            host.shell(
                f"mount --bind {names} /etc/hosts;"
                f"ip address add {host.address}/24 dev eth0; ip link set eth0 up"
            )

    def write_agent(self, path):
        """No namespace shifts the wall clock, so a program that reads SKEW does that itself."""
        script = '#!/bin/sh\nwhile [ "${1#-}" != "$1" ]; do shift; done\nhost=$1; shift\n'
        for host in self.hosts:
            monotonic, wall, drift = CLOCKS[host.name]
            skew = f"SKEW='{wall} {time.monotonic() + monotonic} {drift}'"
            enter = " ".join(map(str, host.command("env", skew)))
            script += f'[ $host = {host.name} ] && exec {enter} sh -c "$*"\n'
        path.write_text(script + "exit 255\n")
        path.chmod(0o755)
        return path

    def mpirun(self, mpi, *command, **options):
        """Runs a rank on each host, over TCP."""
        names = ",".join(host.name for host in self.hosts)
        if mpi == "mpich":
            start = ["-launcher", "rsh", "-launcher-exec", self.agent, "-hosts", names]
            start += ["-genv", "UCX_TLS", "tcp,self"]
        else:
            start = ["--allow-run-as-root", "--bind-to", "none", "--host", names]
            settings = {"plm_rsh_agent": self.agent, "plm_rsh_no_tree_spawn": 1}
            settings |= {"pml": "ob1", "btl": "self,tcp", "mpi_yield_when_idle": 1}
            start += [word for item in settings.items() for word in ("--mca", *item)]
        start = [f"mpirun.{mpi}", "-n", len(self.hosts), *start]
        return run(self.head.command(*start, *command), **options)


def skip(cause):
    pytest.skip(f"needs root, with network, UTS and time namespaces and a bridge: {cause.strip()}")


@contextlib.contextmanager
def several_hosts(folder):
    for tool in ("unshare", "nsenter", "ip"):
        assert shutil.which(tool), f"{tool} is not installed"
    with contextlib.ExitStack() as stack:
        yield Cluster(folder, stack)
