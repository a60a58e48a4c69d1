"""Test hosts: each has its own network, UTS and mount namespaces, with no external route."""

import functools
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support import require, run_command, wait_until

ADDRESSES = {"nodea": "10.77.0.1", "nodeb": "10.77.0.2"}


@functools.cache
def can_create_namespaces():
    has_tools = all(map(shutil.which, ("unshare", "nsenter", "ip")))
    return (
        has_tools
        and run_command("unshare", "--net", "--mount", "true", status=None).returncode == 0
    )


class Host:
    """A tmpfs over `private_directory` hides its contents from other hosts."""

    def __init__(self, name, directory, private_directory=None):
        require(
            can_create_namespaces(), "root, util-linux and iproute2, to make network namespaces"
        )
        self.name = name
        hosts_file = Path(directory, f"{name}.hosts")
        lines = [f"{address} {host}\n" for host, address in ADDRESSES.items()]
        hosts_file.write_text("".join(["127.0.0.1 localhost\n", *lines]))
        commands = [
            ["hostname", name],
            ["ip", "link", "set", "lo", "up"],
            ["mount", "--bind", str(hosts_file), "/etc/hosts"],
            *(
                ["mount", "-t", "tmpfs", "none", path]
                for path in ("/dev/shm", private_directory)
                if path
            ),
        ]
        script = " && ".join([*map(shlex.join, commands), "echo ready", "exec cat"])
        self._namespace_process = subprocess.Popen(
            ["unshare", "--net", "--uts", "--mount", "sh", "-c", script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._namespace_process.stdout.readline() == b"ready\n"
        self.pid = self._namespace_process.pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._namespace_process.communicate()

    @property
    def prefix(self):
        """The argv prefix that runs a command on this host, in the current directory."""
        return ["nsenter", f"-t{self.pid}", "--net", "--uts", "--mount", "env", "-C", os.getcwd()]

    def connect(self, other):
        """Create a veth link to `other`. Linking a host to itself gives it an address."""
        peer_device = "eth1" if other is self else "eth0"
        peer = ["peer", "name", peer_device, "netns", other.pid]
        run_command(*self.prefix, "ip", "link", "add", "eth0", "type", "veth", *peer)
        for host in {self, other}:
            run_command(
                *host.prefix, "ip", "addr", "add", f"{ADDRESSES[host.name]}/24", "dev", "eth0"
            )
        for host, device in ((self, "eth0"), (other, peer_device)):
            run_command(*host.prefix, "ip", "link", "set", device, "addrgenmode", "none", "up")
        for host in {self, other}:
            show_link = (*host.prefix, "ip", "link", "show", "eth0")
            assert wait_until(
                lambda show_link=show_link: "state UP" in run_command(*show_link).stdout
            )

    def read_traffic(self):
        """Return the byte counts that eth0 has received and sent."""
        lines = Path(f"/proc/{self.pid}/net/dev").read_text().splitlines()
        (counters,) = [line.split(":")[1].split() for line in lines if "eth0:" in line]
        return int(counters[0]), int(counters[8])

    def resolve_path(self, path):
        """Resolve `path` in this host's mount namespace."""
        return Path(f"/proc/{self.pid}/root{path}")


def write_mock_ssh(hosts, path):
    """Write a mock of ssh: `agent [options] HOST command...`."""
    cases = "".join(f"{host.name}) set -- {shlex.join(host.prefix)};; " for host in hosts)
    path.write_text(
        "#!/bin/sh\n"
        'while [ "${1#-}" != "$1" ]; do shift; done\n'
        'host=$1; shift; command="$*"\n'
        f"case $host in {cases} *) exit 255;; esac\n"
        'exec "$@" sh -c "$command"\n'
    )
    path.chmod(0o755)
    return path


def build_mpich_command():
    launcher = Path(sys.executable).with_name("mpiexec.hydra")
    require(launcher.exists(), "MPICH's wheel, from the test extra")
    return [launcher]


#: Makes mpi4py load the system's Open MPI, instead of the MPICH wheel.
OPEN_MPI_LIBRARY = "MPI4PY_LIBMPI=libmpi.so.40"


def build_open_mpi_command():
    require(shutil.which("mpiexec.openmpi"), "Open MPI (Debian's openmpi-bin)")
    options = "--allow-run-as-root --oversubscribe --bind-to none --mca pml ob1"
    return ["env", OPEN_MPI_LIBRARY, "mpiexec.openmpi", *options.split()]
