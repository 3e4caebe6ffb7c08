"""A temporary container of the host system, in which a recipe runs as root with unmodified paths.

Its file system is a tmpfs overlay, its only network is a private loopback, and closing it kills all
its processes. $FASTNB_TEST_SYSTEM selects another Debian root directory, such as a newer release's.
"""

import ctypes
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from fastnb.runtime import loader
from tests.support import FASTNB, ROOT, find_program, skip_or_fail

_NAMESPACE_FLAGS = ["--mount", "--net", "--pid", "--ipc", "--uts"]
_CLONE_NEWNET = 0x40000000
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# Arguments: an empty directory, the system root, and directories to bind-mount read-only.
_BOOT_SCRIPT = """
read -r outer_pid _ < /proc/self/stat
mount -t tmpfs tmpfs "$1"
cd "$1"
mkdir changes work root
mount -t overlay overlay -o "lowerdir=$2,upperdir=changes,workdir=work" root
shift 2
mount -t proc proc root/proc
for directory in dev run tmp home root var/mail var/spool var/log; do
    mount -t tmpfs -o mode=755 tmpfs "root/$directory"
done
chmod 1777 root/tmp
cp -a /dev/null /dev/zero /dev/random /dev/urandom root/dev
for directory; do
    mkdir -p "root$directory"
    mount --bind -o ro "$directory" "root$directory"
done
ip link set lo up
hostname mail.example.org
touch root/is-a-sandbox
# `nsenter --root` uses this process's root directory, so print the pid only after the chroot.
exec chroot root sh -c "echo $outer_pid; cat > /dev/null; exit"
"""
# The scripts are destructive outside the sandbox, so each first checks for the marker file.
_PREAMBLE = "test -e /is-a-sandbox; cd"


def build_fastnb_script(cache_directory):
    """Return a shell script that runs this checkout's fastnb in any environment."""
    assignments = f"FASTNB_CACHE={shlex.quote(cache_directory)} PYTHONPATH={shlex.quote(str(ROOT))}"
    return f'#!/bin/sh\n{assignments} exec {shlex.join(FASTNB)} "$@"\n'


class Sandbox:
    """A container with fastnb installed as /usr/local/bin/fastnb. It runs until `close`."""

    def __init__(self, directory, *extra_directories):
        if os.geteuid() != 0:
            skip_or_fail("root, to run mail servers as their own users")
        find_program("ip")
        cache_directory = loader.find_writable_cache_directory()
        bind_mounts = sorted(
            {str(ROOT), sys.prefix, sys.base_prefix, cache_directory, *extra_directories} - {"/usr"}
        )
        system_root = os.environ.get("FASTNB_TEST_SYSTEM", "/")
        boot_command = ["sh", "-ec", _BOOT_SCRIPT, "boot", directory, system_root, *bind_mounts]
        self._init_process = subprocess.Popen(
            [find_program("unshare"), *_NAMESPACE_FLAGS, "--kill-child", *boot_command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"PATH": _PATH},
            umask=0o022,
        )
        self._pid = int(
            self._init_process.stdout.readline() or skip_or_fail("namespaces and overlays")
        )
        self.run_script(
            f"cp -rT {shlex.quote(cache_directory)} /opt/kernels; chmod -R a+rX /opt/kernels"
        )
        script = build_fastnb_script("/opt/kernels")
        self.run_script(
            "rm -f /usr/local/bin/fastnb; cat > /usr/local/bin/fastnb", input=script.encode()
        )
        self.run_script("chmod 755 /usr/local/bin/fastnb")

    def run_script(self, script, *, user="root", input=b"", status=0):
        """Run `script` in the home directory of `user`, and return stdout merged with stderr."""
        nsenter_prefix = [
            find_program("nsenter"),
            f"--target={self._pid}",
            *_NAMESPACE_FLAGS,
            "--root",
            "--wd",
        ]
        runuser_prefix = ["runuser", "-u", user, "--"] * (user != "root")
        result = subprocess.run(
            [*nsenter_prefix, *runuser_prefix, "sh", "-ec", f"{_PREAMBLE}\n{script}"],
            input=input,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={"PATH": _PATH, "HOME": "/root"},
            umask=0o022,
            timeout=60,
        )
        output = result.stdout.decode(errors="replace")
        assert status is None or result.returncode == status, f"{script}\n{output}"
        return output

    def write_file(self, path, content, *, user="root", append=False):
        """Write `content` (text or bytes) to `path`, creating its parent directories."""
        data = content.encode() if isinstance(content, str) else content
        redirect = ">>" if append else ">"
        self.run_script(
            f'mkdir -p "$(dirname {path})"; cat {redirect} {path}', user=user, input=data
        )

    def create_client(self, client_factory):
        """Call `client_factory` on a thread in the sandbox's network namespace.

        A socket stays in the namespace of the thread that created it.
        """

        def create_in_namespace():
            with open(f"/proc/{self._pid}/ns/net") as namespace_file:
                if ctypes.CDLL(None, use_errno=True).setns(namespace_file.fileno(), _CLONE_NEWNET):
                    raise OSError(ctypes.get_errno(), "setns failed for the sandbox's network")
            return client_factory()

        with ThreadPoolExecutor(1) as executor:
            return executor.submit(create_in_namespace).result()

    def close(self):
        """End the init process, so that Linux kills the others in its PID namespace."""
        self._init_process.communicate(timeout=60)
