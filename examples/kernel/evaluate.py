"""Compiles kernel.c, checks its products against NumPy's, and times it on 512-by-512 matrices.

The kernel is loaded in another process, so it can reach neither this clock nor this output.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from kapso_referee import candidate, timed

COMPILE = ["cc", "-O3", "-march=native", "-shared", "-fPIC", "kernel.c", "-lm", "-o"]
TIMED_SIZE = 512
ROUNDS = 3
TOLERANCE = 1e-3
# This runs beside the kernel. It returns a copy of the product, which nothing can finish later.
CALLER = """
import ctypes, pathlib
matmul = ctypes.CDLL(pathlib.Path(__file__).with_name("kernel.so").as_posix()).matmul

def product(n, a, b):
    c = ctypes.create_string_buffer(len(a))
    matmul(n, a, b, c)
    return c.raw
"""

random = np.random.default_rng()  # new inputs in every call, so that no stored answer helps


def timed_product(caller, n):
    a, b = random.uniform(-1, 1, (2, n, n)).astype(np.float32)
    answer, seconds = timed(caller.product, n, a.tobytes(), b.tobytes())
    product = np.frombuffer(answer, np.float32).reshape(n, n)
    if not np.allclose(product, a @ b, rtol=0, atol=TOLERANCE):
        sys.exit(f"matmul is off by more than {TOLERANCE} for n of {n}")
    return seconds


def main():
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/kernel.so"
        built = subprocess.run([*COMPILE, library], capture_output=True, text=True)
        if built.returncode:
            sys.exit(built.stderr)
        Path(folder, "caller.py").write_text(CALLER)
        caller = candidate(f"{folder}/caller.py")
        for n in (1, 7, 64, int(random.integers(65, 200))):
            timed_product(caller, n)
        seconds = min(timed_product(caller, TIMED_SIZE) for _ in range(ROUNDS))
    print(f"seconds: {seconds:.6f}")


if __name__ == "__main__":
    main()
