"""Replicas as real processes, and nginx in front of them."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

from tests.http.processes import listening, until
from tests.needs import ROOT, free_port, program

SERVE = ("-m", "sansio_mcp_adapters", "serve", "tests/cluster/replica.py", "--listen", "{port}")


def environment(folder, store=None, **limits):
    limits = {"task_lease_time": 1.5, "stop_time": 1, **limits}
    settings = {"JOURNAL": str(folder / "journal"), "LIMITS": json.dumps(limits), "SANSIO_MCP_SECRET": "s" * 32}
    return {**os.environ, **settings, **({"STORE": store} if store else {})}


def journal(folder):
    return (folder / "journal").read_text().split() if (folder / "journal").exists() else []


class Replica:
    """It comes back on the same port after `kill`."""

    def __init__(self, folder, store, command=SERVE, **limits):
        self.port, self._env = free_port(), environment(folder, store, **limits)
        self.url, self.log = f"http://127.0.0.1:{self.port}/mcp", folder / f"replica-{self.port}.log"
        self._command = [sys.executable, *(part.replace("{port}", str(self.port)) for part in command)]

    def start(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self._command, cwd=ROOT, env=self._env, stdout=log, stderr=log)
        until(lambda: self.process.poll() is not None or listening(self.port))
        assert self.process.poll() is None, self.log.read_text()
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    __enter__ = start

    def __exit__(self, *_):
        self.kill()


@contextmanager
def nginx(folder, replicas):
    """Round robin, with no retry: whatever goes wrong reaches the client."""
    port = free_port()
    servers = "".join(f"server 127.0.0.1:{replica.port} max_fails=0; " for replica in replicas)
    paths = "".join(f"{kind}_temp_path {folder}; " for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; user root; pid {folder}/nginx.pid; events {{}}
        http {{
            {paths} log_format upstream $upstream_addr; access_log {folder}/access.log upstream;
            upstream mcp {{ {servers} }}
            server {{
                listen 127.0.0.1:{port};
                location / {{
                    proxy_pass http://mcp; proxy_http_version 1.1; proxy_set_header Host $http_host;
                    proxy_next_upstream off;
                }}
            }}
        }}""")
    process = subprocess.Popen([program("nginx"), "-e", folder / "error.log", "-c", folder / "nginx.conf"])
    try:
        until(lambda: process.poll() is not None or listening(port))
        assert process.poll() is None, (folder / "error.log").read_text()
        yield f"http://127.0.0.1:{port}/mcp"
    finally:
        process.kill()
        process.wait()
