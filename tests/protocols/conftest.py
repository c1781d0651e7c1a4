import numpy as np
import pytest

from secfl.protocols import FixedPoint, share, simulate
from secfl.protocols.jit import Demand


@pytest.fixture(params=["numpy", "numba"])
def kernels(request, monkeypatch):
    """Which of the two runs depends on what the process did before, so test each."""
    monkeypatch.setattr(Demand, "justifies", lambda self, work: request.param == "numba")


@pytest.fixture
def in_ring(kernels):
    """Run a ring protocol on shares of Python integers, and return its result as the same."""

    def run(protocol, bits, *operands, **options):
        codec = FixedPoint(bits, 0)
        arrays = [np.array(np.array(x, object) % 2**bits, codec.word) for x in operands]
        shares = [share(words) for words in arrays]
        spare = 8 * codec.word.itemsize - bits
        for _, second in shares if spare else ():  # the bits above the ring must not matter
            second += (
                np.random.default_rng(0).integers(0, 2**spare, second.shape, codec.word) << bits
            )

        def program(mpc):
            result = protocol(mpc.core, *(pair[mpc.party] for pair in shares))
            return mpc.core.open(result)

        words = simulate(program, codec=codec, **options).astype(object)
        return (words + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)

    return run


@pytest.fixture
def compute():
    """Apply a function to shared inputs. Returns the revealed result, and the shared one."""

    def run(function, *inputs, bound=1.0, integer=False, **options):
        bounds = bound if isinstance(bound, list) else [bound] * len(inputs)

        def program(mpc):
            shared = [
                mpc.input(x if mpc.party == i % 2 else None, owner=i % 2, bound=b, integer=integer)
                for i, (x, b) in enumerate(zip(inputs, bounds, strict=True))
            ]
            result = function(*shared)
            return result.reveal(), result

        return simulate(program, **options)

    return run
