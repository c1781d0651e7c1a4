"""The audit can fail: each fault is planted in the real code, and one check must catch it."""

import numpy as np
import pytest

from secfl.audit import (
    costs,
    epsilon,
    exact_clustering,
    exact_mean,
    exact_operations,
    exact_ring,
    exact_rounding,
    fresh_noise,
    view_dealer,
    view_distinguish,
    view_linear,
    view_openings,
    view_reuse,
    view_sizes,
    view_uniform,
)
from secfl.audit.crypten import check as crypten
from secfl.audit.harness import Bench
from secfl.parties import Client, message
from secfl.privacy import mechanisms
from secfl.protocols import (
    Generator,
    aggregation,
    beaver,
    clustering,
    comparison,
    dealer,
    gram,
    roots,
    truncation,
)
from secfl.protocols.correlations import Triple
from secfl.protocols.party import Party

FAULTS = []


def caught_by(check, case):
    """`case` is part of the name of a row that must fail."""

    def register(plant):
        FAULTS.append(pytest.param(plant, check, case, id=plant.__name__))
        return plant

    return register


@pytest.fixture
def wrap(monkeypatch):
    """Put replacement(original, *arguments) in the place of a function."""

    def install(owner, name, replacement):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: replacement(original, *a, **k))

    install.monkeypatch = monkeypatch
    return install


# Wrong results


@caught_by(crypten, "ring product")
@caught_by(exact_ring, "product, 64 bits")
def one_wrong_triple_in_a_thousand(wrap):
    def derive(original, kind, masks):
        (c,) = original(kind, masks)
        c[999::1000] += 1
        return [c]

    wrap(Triple, "derive", derive)


@caught_by(exact_ring, "truncation, 8 bits")
def local_truncation(wrap):
    def truncate(party, x, shift, overwrite=False):
        return -(-x >> shift) if party.index else x >> shift

    wrap.monkeypatch.setattr(truncation.truncate, "__code__", truncate.__code__)


@caught_by(exact_ring, "sign, 64 bits")
def a_dropped_carry_from_the_lowest_bit(wrap):
    def borrow(original, party, runs, *gates):
        runs[0, 0] = 0
        return original(party, runs, *gates)

    wrap(comparison, "_borrow", borrow)


@caught_by(exact_rounding, "lopsided")
def rounding_without_a_dither(wrap):
    wrap(truncation, "_shift", lambda shift, x, tops, dither, c: shift(x, tops, 0 * dither, c))


@caught_by(exact_operations, "rsqrt, 64 bits")
def a_newton_step_too_few(wrap):
    wrap.monkeypatch.setattr(roots, "_FIRST_ERROR", 0.004)


@caught_by(exact_mean, "equal weights")
def an_upload_rounded_to_half_precision(wrap):
    wrap(aggregation, "_mask", lambda mask, w, x, scale: mask(w, x - x % 2.0**-11, scale))


@caught_by(exact_clustering, "two_means,")
def the_last_row_on_the_wrong_side(wrap):
    def tightest(original, gram, *others):
        sides, sizes = original(gram, *others)
        return sides ^ (np.arange(len(sides)) == len(sides) - 1)[:, None], sizes

    wrap(clustering, "_tightest", tightest)


@caught_by(costs, "9,024 signs")
def a_round_that_no_formula_counts(wrap):
    def borrow(original, party, *others):
        party.exchange(np.zeros(8, np.uint8))
        return original(party, *others)

    wrap(comparison, "_borrow", borrow)


# Leaks, under which every result stays right


@caught_by(view_openings, "two_means")
def an_extra_opening(wrap):
    def twice_gram(original, party, x):
        party.open(x[0, :1])
        return original(party, x)

    wrap(gram, "twice_gram", twice_gram)


@caught_by(view_openings, "argmax")
def an_extra_opening_that_the_session_does_not_list(wrap):
    def multiply(original, party, x, y):
        party.exchange(y.ravel()[:2])
        return original(party, x, y)

    wrap(beaver, "multiply", multiply)


@caught_by(view_openings, "revealed to server 1")
def an_output_for_one_server_that_both_get(wrap):
    wrap(Party, "_open_by_blocks", lambda original, party, share, to: original(party, share, None))


@caught_by(view_uniform, "matrix products")
def a_generator_with_one_bit_in_a_thousand_stuck(wrap):
    def stream(original, generator, number, size):
        out = original(generator, number, size)
        out[::128] |= 1
        return out

    wrap(Generator, "stream", stream)


@caught_by(view_uniform, "products with a masked matrix")
def a_zero_mask(wrap):
    wrap(dealer, "_mask_share", lambda original, *mask: 0 * original(*mask))


@caught_by(view_reuse, "small products")
def a_reused_mask(wrap):
    def from_pool(original, source, kind, *sizes):
        parts = original(source, kind, *sizes)
        source._pool[kind].used = 0
        return parts

    wrap(dealer.DealtSource, "_from_pool", from_pool)


@caught_by(view_reuse, "a mean in 32 bits")
def one_seed_for_every_upload(wrap):
    seed = aggregation.new_seed()
    wrap(aggregation, "new_seed", lambda original: seed)


@caught_by(view_distinguish, "comparisons")
def a_sign_opened_without_its_mask(wrap):
    wrap(comparison, "bits_to_ring", lambda f, party, bits, t, r: f(party, bits, 0 * t, 0 * r))


@caught_by(view_distinguish, "row quorum")
def rows_opened_although_too_few_hold_them(wrap):
    def words(original, total, name):
        return original(total, name).copy() if name == "values" else original(total, name)

    wrap(aggregation.RunningSum, "words", words)


@caught_by(view_linear, "three products, 8 bits: server 0")
def a_fresh_and_uniform_mask_that_both_servers_know(wrap):
    def open_masked(original, party, *pairs):
        x, _ = pairs[0]
        original(party, (x, party.common.words(x.shape, x.dtype) * party.one))
        return original(party, *pairs)

    wrap(Party, "open_masked", open_masked)


@caught_by(view_sizes, "clients' rows")
def a_row_whose_header_lists_its_zeros(wrap):
    zeros = []

    def share_row(original, client, values):
        zeros[:] = np.flatnonzero(values == 0).tolist()
        return original(client, values)

    def describe(original, call, header, layout):
        more = {"zeros": zeros} if call == "share_row" else {}
        return original(call, header | more, layout)

    wrap(Client, "share_row", share_row)
    wrap(message, "describe", describe)


@caught_by(view_dealer, "comparisons")
def an_opened_value_passed_to_the_dealer(wrap):
    def opening(original, party, x, r):
        party.source.last = original(party, x, r)
        return party.source.last

    def request(original, source, *details):
        hint = int(getattr(source, "last", np.zeros(1)).ravel()[0]) % 1000
        if source._server == 1:
            source._dealer.send(memoryview(dealer.json.dumps(details).encode() + b" " * hint))

    wrap(Party, "open_offset", opening)
    wrap(dealer.DealtSource, "_request", request)


# Too little noise


@caught_by(epsilon, "a client's noise, ε = 8")
def halved_noise(wrap):
    wrap(Generator, "normal", lambda original, *shape: original(*shape) / 2)


@caught_by(epsilon, "to server 0")
def noise_from_server_0_alone(wrap):
    def open_sum(original, total, party):
        if party.index == 1:
            total.plan = type(total.plan)(**total.plan.terms)
            vars(total.plan).update(integer_lane=total.plan.integer_lane, noise=0)
        return original(total, party)

    wrap(aggregation.RunningSum, "open", open_sum)


@caught_by(fresh_noise, "the client")
def the_same_noise_in_every_release(wrap):
    wrap(mechanisms, "Generator", lambda original: original(bytes(16)))


@caught_by(fresh_noise, "the servers")
def the_same_noise_on_both_servers(wrap):
    wrap(aggregation, "Generator", lambda original, seed=bytes(16): original(seed))


@pytest.mark.parametrize(("plant", "check", "case"), FAULTS)
def test_a_planted_fault_is_caught_by_the_check_meant_for_it(wrap, plant, check, case):
    plant(wrap)
    found = check.check(Bench(quick=True))
    assert found.status == "failed"
    assert any(case in row.name for row in found.failures), found.summary


def test_halved_noise_is_caught_without_assuming_that_it_is_gaussian(wrap):
    halved_noise(wrap)
    rows = [row.cells for row in epsilon.check(Bench(quick=True)).rows]
    assert max(row["Lower bound"] / row["Claimed ε"] for row in rows) > 1
