import threading

import numpy as np
import pytest

from secfl.protocols import (
    FixedPoint,
    Generator,
    RangeError,
    simulate,
    simulation,
    two_means,
    two_means_as_described,
)
from secfl.protocols.described_clustering import _random_centres
from secfl.protocols.shallow import is_first_largest, square_roots


def planted(rng, sizes, noise=1.0, common=0.0, d=300):
    groups = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    rows = rng.normal(size=(len(sizes), d))[groups] + common * rng.normal(size=d)
    rows += noise * rng.normal(size=rows.shape)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True), groups


def secure(rows, function=two_means, codec=FixedPoint(), **options):  # noqa: B008
    return simulate(lambda mpc: function(mpc.input(rows, owner=0, bound=1), **options), codec=codec)


def keeps_groups_whole(labels, groups):
    return len(set(labels)) == 2 and len(set(zip(labels, groups, strict=True))) == len(set(groups))


@pytest.mark.parametrize(
    ("sizes", "noise", "common"),
    [
        ((4, 4), 1, 0),
        ((70, 30), 2, 0),
        ((37, 3), 1, 0),
        ((5, 5, 5, 5), 1, 0),
        ((6, 6), 0.3, 10),
        ((1, 1), 1, 0),
    ],
)
def test_planted_groups_are_found_in_shares_and_in_the_clear(rng, sizes, noise, common):
    for _ in range(5):
        rows, groups = planted(rng, sizes, noise, common)
        labels = secure(rows)
        assert keeps_groups_whole(labels, groups)
        assert labels[0] == 0
        assert np.array_equal(labels, two_means(rows))


def test_weak_similarities_among_many_rows_are_not_rounded_away(rng):
    rows, groups = planted(rng, (200, 200), noise=8, d=3000)
    rows -= rows.mean(0)
    assert keeps_groups_whole(secure(rows / np.linalg.norm(rows, axis=1, keepdims=True)), groups)


def test_a_ring_that_cannot_hold_the_work_is_refused():
    rows = np.repeat(np.eye(2), 3, 0)
    with pytest.raises(RangeError, match="ring_bits=64"):
        secure(rows, codec=FixedPoint(32, 12))
    with pytest.raises(RangeError, match="squared length"):  # it would wrap around to 0
        secure(np.repeat(rows, 128, 1), codec=FixedPoint(64, 28))


@pytest.mark.parametrize("options", [{"open_labels": True}, {"codec": FixedPoint(64, 12)}])
def test_open_labels_and_a_coarse_encoding_find_the_same_groups(rng, options):
    rows, groups = planted(rng, (12, 8))
    assert keeps_groups_whole(secure(rows, **options), groups)


def test_each_row_ends_nearer_by_cosine_to_its_own_centre(rng):
    rows, _ = planted(rng, (25, 15), noise=1.5, d=6)
    labels = secure(rows, iterations=24)
    centres = np.array([rows[labels == side].sum(0) for side in (0, 1)])
    assert np.array_equal((rows @ centres.T / np.linalg.norm(centres, axis=1)).argmax(1), labels)


@pytest.mark.parametrize("common", [0, 3, 10])
@pytest.mark.parametrize("outliers", [1, 2])
def test_outliers_do_not_block_the_split_of_two_real_groups(rng, common, outliers):
    for _ in range(4):
        rows, groups = planted(rng, (5, 4), 0.3, common)
        far, _ = planted(rng, (1,) * outliers)
        far[0] = -rows.mean(0) / np.linalg.norm(rows.mean(0))
        order = rng.permutation(len(rows) + outliers)
        labels = secure(np.concatenate([rows, far])[order], min_size=outliers + 1)[order.argsort()]
        assert keeps_groups_whole(labels[: len(rows)], groups)


def test_zero_rows_and_identical_rows_do_no_harm(rng):
    rows, groups = planted(rng, (4, 4))
    assert keeps_groups_whole(secure(np.concatenate([np.zeros((1, 300)), rows]))[1:], groups)
    assert not secure(np.zeros((6, 10))).any()
    assert not two_means(np.zeros((6, 10))).any()
    assert set(secure(np.tile(rows[0], (6, 1)))) <= {0, 1}


def test_only_the_final_labels_are_revealed_and_the_cost_hides_the_data(rng):
    def account(rows):
        def program(mpc):
            two_means(mpc.input(rows, owner=0, bound=1))
            return mpc.cost, mpc.openings

        return simulate(program)

    cost, openings = account(planted(rng, (5, 5))[0])
    assert (cost, openings) == account(planted(rng, (9, 1), 3)[0])
    assert openings == {("gram", (1,), None): 1, ("labels", (10,), None): 1}


@pytest.mark.parametrize("n", [8, 100])
def test_a_split_waits_for_the_links_150_times_at_most(rng, monkeypatch, n):
    calls, dealer = [], simulation._DealerCall
    send, receive = dealer.send, dealer.receive
    monkeypatch.setattr(dealer, "send", lambda d, m: calls.append("?") or send(d, m))
    monkeypatch.setattr(dealer, "receive", lambda d: calls.append("!") or receive(d))
    rows, _ = planted(rng, (n // 2, n // 2))

    def program(mpc):
        secret, before = mpc.input(rows, owner=0, bound=1), mpc.cost
        two_means(secret, min_size=3)
        return (mpc.cost - before).rounds

    assert simulate(program) + "".join(calls).count("?!") <= 150


def test_the_scores_of_starts_are_right_at_every_size_and_ties_go_to_the_first():
    squares = np.array(
        [-(2**-29), 0, 1.1, *2.0 ** -np.arange(30), *1.75 * 2.0 ** -np.arange(1, 28)]
    )

    def program(mpc):
        roots = square_roots(mpc.input(squares, owner=0, bound=1.1))
        scores = mpc.input([[1, 3, 3], [2, 2, 2], [0, 1, 2]], owner=0, bound=3)
        return roots.reveal(), is_first_largest(scores).reveal()

    roots, winners = simulate(program, codec=FixedPoint(64, 29))
    assert np.abs(roots - np.sqrt(squares.clip(0))).max() < 3e-8
    assert winners.tolist() == [[0, 1, 0], [1, 0, 0], [0, 0, 1]]


def test_the_rows_are_sent_once_however_many_iterations_there_are(rng):
    rows, _ = planted(rng, (5, 5), d=50_000)
    cost = simulate(lambda mpc: (two_means(mpc.input(rows, owner=0, bound=1)), mpc.cost)[1])
    assert rows.nbytes < cost.server0 < 1.1 * rows.nbytes


def test_rows_that_are_too_long_are_refused(rng):
    rows, _ = planted(rng, (4, 4))
    rows[3] = 0.5
    for run in (secure, two_means):
        with pytest.raises(RangeError, match="length 1"):
            run(rows)
    with pytest.raises(ValueError, match="at least two rows"):
        secure(rows[:1])


def test_the_described_centres_have_length_1_and_owe_nothing_to_server_0s_draw(rng, monkeypatch):
    rows, _ = planted(rng, (3, 3), d=4000)
    drawn, normal = {}, Generator.normal

    def record(generator, shape):
        return drawn.setdefault(threading.get_ident(), normal(generator, shape))

    def program(mpc):
        centres = _random_centres(mpc.input(rows, owner=1, bound=1))
        return centres.reveal(), drawn[threading.get_ident()]

    monkeypatch.setattr(Generator, "normal", record)
    centres, own = simulate(program)
    assert np.linalg.norm(centres, axis=0) == pytest.approx(1, abs=1e-4)
    assert np.abs((centres * own).sum(0)).max() < 6.5 / np.sqrt(4000)


def test_the_described_variant_ends_at_a_fixed_point(rng):
    rows, _ = planted(rng, (6, 6))
    for labels in (secure(rows, two_means_as_described), two_means_as_described(rows)):
        centres = np.array([rows[labels == side].mean(0) for side in (0, 1)])
        cosines = rows @ centres.T / np.linalg.norm(centres, axis=1)
        assert np.array_equal(cosines.argmax(1), labels)
