"""Bytes a second through the generator, the cipher and a copy, on one core and in cache."""

import json

import numpy as np
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from workloads import median_ms

from secfl.protocols import Generator

SIZE = 1 << 20

if __name__ == "__main__":
    plain, sealed = np.ones(SIZE, np.uint8), np.ones(SIZE + 16, np.uint8)
    generator, cipher = Generator(), AESGCM(bytes(16))
    steps = {
        "generator": lambda: generator.stream(0, SIZE),
        "cipher": lambda: cipher.encrypt_into(bytes(12), plain, None, sealed),
        "copy": lambda: np.copyto(sealed[:SIZE], plain),
    }
    rates = {name: SIZE * 1e3 / median_ms(step, calls=100) for name, step in steps.items()}
    print("RESULT", json.dumps({"name": "rates", **rates}))
