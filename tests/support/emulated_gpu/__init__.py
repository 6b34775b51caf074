"""Runs the CUDA lowering and its kernels on the CPU, with all but the instruction set as it is."""

import atexit
import ctypes
import platform
import re
import shutil
import struct
import subprocess
import tempfile
import threading
from functools import cache
from pathlib import Path

from auricle.engine.cuda.kernels import SOURCES, Chip

# Few processors, so that each block takes several tasks. The second has the least shared memory.
CHIPS = {"hopper": Chip("hopper", 2, 227 << 10), "ampere": Chip("ampere", 3, 99 << 10)}

_NATIVE = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"
_FLAGS = ["-std=c++17", "-O1", "-ftree-vectorize", _NATIVE, "-fno-strict-aliasing"]
_EXPORTS = """
#pragma GCC visibility push(default)
extern "C" {
void emulate(const void *arguments, int blocks) { launch(ENTRY, arguments, blocks); }
char entry[] = "ENTRY";
int sizes[] = {THREADS, size_of_argument(ENTRY)};
}
"""
# A kernel's library holds its fibres.
_lock = threading.Lock()


def can_run():
    return platform.system() == "Linux" and bool(shutil.which("g++"))


class EmulatedGpu:
    def __init__(self, chip):
        self.chip = chip

    def tensor_map(self, address, sizes, strides, box):
        # What the driver asks of a real one.
        assert not any(value % 16 for value in (address, *strides)) and max(box) <= 256
        return struct.pack("12q32x", address, *sizes, *strides, *box)

    def chain(self, launches):
        return launches

    def start(self, chain):
        with _lock:
            for kernel, blocks, arguments in chain:
                assert kernel.shared_bytes <= self.chip.shared_bytes
                _library(kernel).emulate(ctypes.byref(arguments), blocks)

    def upload(self, copies):
        for address, array in copies:
            ctypes.memmove(address, array.tobytes(), array.nbytes)

    def download(self, copies):
        for address, array in copies:
            ctypes.memmove(array.ctypes.data, address, array.nbytes)

    def _do_nothing(self, *arguments):
        pass

    prepare = discard = wait = free = _do_nothing


@cache
def _folder():
    folder = tempfile.mkdtemp(prefix="auricle-emulated-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


@cache
def _library(kernel):
    return ctypes.CDLL(machine_code(kernel.source("isa_emulated.h")).decode())


@cache
def machine_code(source, architecture=None):
    """The path of a library that runs this kernel."""
    source = re.sub(r"isa_\w+\.cuh", "isa_emulated.h", source)
    name = re.search(r'"(\w+)\.cu"', source)[1]
    source += _EXPORTS.replace("ENTRY", f"auricle_{name}")
    path = _folder() / f"{hash((source, architecture))}.so"
    includes = [f"-I{folder}" for folder in (SOURCES, Path(__file__).parent)]
    command = ["g++", *_FLAGS, *includes, "-shared", "-fPIC", "-fvisibility=hidden", "-xc++", "-"]
    done = subprocess.run([*command, "-o", path], input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return bytes(path)
