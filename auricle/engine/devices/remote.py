"""Reaches a ggml RPC server without letting it end this process.

ggml keeps one connection to each server, with no lock, and aborts if the other end misbehaves.
"""

from __future__ import annotations

import os
import re
import sys
import threading
from collections import Counter
from typing import Any

import ggml

from ...errors import DeviceError

_ANSWER_SECONDS = 20
_GREET = "import sys, ggml; sys.exit(not ggml.ggml_backend_rpc_add_server(sys.argv[1].encode()))"

# Held for every call that may talk to a server.
lock = threading.RLock()
# How many backends each process has open on each server.
users: Counter[tuple[int, str]] = Counter()


def is_built() -> bool:
    return bool(ggml.GGML_USE_RPC)


def connect(address: str) -> Any:
    """ggml's handle for the server's first device."""
    match = re.fullmatch(r"[\w.-]+:(\d{1,5})", address, re.ASCII)
    if not match or not 0 < int(match[1]) < 65536:
        raise DeviceError(f"expected rpc:HOST:PORT, got {f'rpc:{address}'!r}")
    processes = {pid for pid, server in +users if server == address}
    if processes - {os.getpid()}:
        raise DeviceError(
            f"rpc:{address} cannot be used after fork: the parent holds the connection"
        )
    with lock:
        answers = bool(processes) or _answers(address)
        server = answers and ggml.ggml_backend_rpc_add_server(address.encode())
    if not server:
        raise DeviceError(
            f"rpc:{address}: no ggml RPC server of this version answers there; "
            "one serves a single client at a time"
        )
    return ggml.ggml_backend_reg_dev_get(server, 0)


def _answers(address: str) -> bool:
    """Greets the server from another process, which may hang or abort in this one's place."""
    import subprocess

    try:
        command = [sys.executable, "-c", _GREET, address]
        return not subprocess.run(command, capture_output=True, timeout=_ANSWER_SECONDS).returncode
    except subprocess.TimeoutExpired:
        return False


def _renew_lock() -> None:
    global lock
    lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)
