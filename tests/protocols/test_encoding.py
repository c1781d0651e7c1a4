import numpy as np
import pytest
import torch
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from scipy import stats

from secfl.protocols import FixedPoint, Generator, RangeError, reconstruct, share
from secfl.protocols.generator import NORMAL_LIMIT

AWKWARD = [-100.999, -1.99998, 0.5, 0.0, 3.0]


@pytest.mark.parametrize("codec", [FixedPoint(), FixedPoint(32, 12), FixedPoint(17, 8)])
@pytest.mark.parametrize(
    "values",
    [
        AWKWARD,
        -100.999,
        np.float64(0.5),
        np.array([-3, 0, 100]),
        np.array([True, False]),
        np.array([7, 200], np.uint8),
        np.empty((0, 3)),
        np.array(AWKWARD * 4).reshape(4, 5).T[::2],
        np.array(AWKWARD, ">f8"),
        np.array([-5, 9], ">i4"),
        np.array(AWKWARD, np.float16),
        torch.tensor(AWKWARD, requires_grad=True),
        torch.tensor([0.5, -3.0], dtype=torch.bfloat16),
    ],
)
def test_values_survive_encoding_and_sharing_to_half_a_unit(codec, values):
    exact = np.array(values.tolist() if torch.is_tensor(values) else values, float)
    decoded = codec.decode(reconstruct(*share(codec.encode(values))))
    assert decoded.shape == exact.shape
    assert np.all(np.abs(decoded - exact) <= codec.unit / 2)


@pytest.mark.parametrize("bits", [8, 17, 32, 64])
def test_the_ring_holds_exactly_its_range_of_integers(bits):
    codec, limit = FixedPoint(bits, 0), 2 ** (bits - 1)
    words = codec.encode([-limit, -1, limit - 1])
    assert [int(word) % 2**bits for word in words] == [limit, 2 * limit - 1, limit - 1]
    for outside in (limit, -2 * limit):
        with pytest.raises(RangeError, match="beyond"):
            codec.encode(outside)


@pytest.mark.parametrize(
    "bad", [np.nan, np.inf, -np.inf, 1e15, 1e308, 10**30, pytest.param(-(10**400), id="huge")]
)
def test_what_cannot_be_encoded_is_refused(bad):
    with pytest.raises(RangeError):
        FixedPoint().encode([0.0] * 200_000 + [bad])


@pytest.mark.parametrize("bad", ["text", None, [1j], np.ma.masked_equal([1, 2], 2)])
def test_what_is_not_real_numbers_is_refused(bad):
    with pytest.raises(TypeError):
        FixedPoint().encode(bad)


@pytest.mark.parametrize("widths", [(7, 0), (65, 20), (16, 20), (32, -1), (32.5, 4)])
def test_impossible_widths_are_refused(widths):
    with pytest.raises(RangeError):
        FixedPoint(*widths)


def test_each_share_of_a_constant_is_uniform():
    for words in share(np.full(200_000, 7, np.uint32)):
        assert stats.chisquare(np.bincount(words.view(np.uint8), minlength=256)).pvalue > 1e-9


def test_shares_ignore_the_seeds_of_numpy_and_torch():
    def draw():
        np.random.seed(0)  # noqa: NPY002
        torch.manual_seed(0)
        return share(np.zeros(4, np.uint64))[0].tolist(), Generator().normal(4).tolist()

    first, second = draw(), draw()
    assert first[0] != second[0]
    assert first[1] != second[1]


def test_shares_of_different_arrays_do_not_combine():
    with pytest.raises(ValueError, match="not two shares"):
        reconstruct(np.zeros(3, np.uint64), np.zeros(1, np.uint64))
    with pytest.raises(TypeError, match="encode"):
        share(np.zeros(3))


def test_a_stream_is_the_aes_counter_mode_keystream():
    key, piece = bytes(range(16)), 2**20

    def keystream(stream, index, size):
        counter = stream.to_bytes(8) + index.to_bytes(4) + (2).to_bytes(4)
        return Cipher(algorithms.AES(key), modes.CTR(counter)).encryptor().update(bytes(size))

    expected = keystream(5, 0, piece) + keystream(5, 1, 1001)
    assert Generator(key).stream(5, piece + 1001).tobytes() == expected


def test_the_largest_possible_noise_is_within_the_stated_limit(monkeypatch):
    monkeypatch.setattr(Generator, "words", lambda self, shape, word: np.zeros(shape, word))
    assert 13 < Generator().normal(1)[0] <= NORMAL_LIMIT


def test_noise_is_standard_normal_and_independent():
    samples = Generator().normal(200_001)
    assert stats.kstest(samples, "norm").pvalue > 1e-9
    assert abs(np.corrcoef(samples[:16384] ** 2, samples[32768:49152] ** 2)[0, 1]) < 0.05
    assert len(np.unique(samples)) == samples.size
