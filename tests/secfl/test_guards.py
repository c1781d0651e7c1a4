"""What clients refuse of the servers, and what the servers refuse of clients."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from secfl.config.loading import load_config
from secfl.config.writing import agreement
from secfl.errors import BudgetError, RunError
from secfl.federation.aggregation import add_up
from secfl.federation.calls import answers_of
from secfl.learning.architectures import build_learners
from secfl.methods.local import train_alone
from secfl.parties import Message
from secfl.privacy.prototypes import exact_class_sums
from secfl.run.ending import accuracy_on_test
from secfl.run.experiment import open_folder
from secfl.run.worker import work
from secfl.tasks import as_text, describe

OPEN = partial(open_folder, name="run", run="id", begun=[]), "done"


class Script:
    """Client 0's link to servers that ask for these (call, reply) pairs."""

    numbers = (0,)

    def __init__(self, *requests):
        self.sent, self.messages = [], []
        for call, reply in requests:
            header, arrays = describe(call)
            self.messages.append(
                Message(header | {"reply": reply, "members": [0], "round": 1}, arrays)
            )

    def __getitem__(self, number):
        return self

    def receive(self):
        return self.messages.pop(0)

    def send(self, header, arrays=None, **_):
        self.sent += [header] if header or arrays else []


@pytest.mark.parametrize(
    ("requests", "cause"),
    [
        ([OPEN, (partial(exact_class_sums, model=1), "answer")], "does not declare the answer"),
        ([OPEN, (partial(exact_class_sums, model=1), "upload")], "does not declare the upload"),
        ([OPEN, (partial(accuracy_on_test, model=1), "answer")], "does not declare the answer"),
        ([OPEN, (partial(train_alone, seed=1), "answer")], "not this run's"),
        ([(partial(accuracy_on_test, model=1), "test")], "before the client's ledger was open"),
    ],
)
def test_a_client_sends_nothing_that_the_plan_does_not_declare(tmp_path, requests, cause):
    config = load_config(None, ["method=local_dp", "privacy.show_client_accuracy=false"])
    link = Script(*requests)
    with pytest.raises(BudgetError, match=cause):
        work(link, config, tmp_path)
    assert not link.sent


def test_a_client_does_not_resume_on_reordered_records_or_in_another_run(tmp_path):
    first, second = (build_learners(load_config(), [0], tmp_path)[0] for _ in range(2))
    with pytest.raises(RunError, match="would spend its budget twice"):
        first.folder.open(first, "", "id", has_begun=True)
    first.folder.open(first, "", "id", has_begun=False)
    assert first.folder.path.stat().st_mode & 0o077 == 0
    with pytest.raises(RunError, match="another run"):
        second.folder.open(second, "", "other", has_begun=False)
    second.holding = replace(second.holding, train=second.holding.train[::-1])
    with pytest.raises(RunError, match="or their order, have changed"):
        second.folder.open(second, "", "id", has_begun=True)


def test_parties_must_agree_on_how_many_records_are_public_but_not_on_a_path():
    texts = [agreement(load_config(None, [f"data.public={p}"])) for p in (5, 6, "a.csv", "b.csv")]
    assert [texts[0] == texts[1], texts[2] == texts[3]] == [False, True]


def test_a_first_upload_of_another_layout_does_not_displace_the_rest():
    arrays = [{"w": np.ones(3)}, {"w": np.ones(2, int)}, {}, *[{"w": np.ones(2)}] * 4]
    uploads = ((client, Message({}, values)) for client, values in enumerate(arrays))
    sums, weight, counted = add_up(uploads, range(7), needed=3)
    assert (sums["w"].tolist(), weight, counted) == ([12, 12], 12, (3, 4, 5))


def test_an_answer_of_the_wrong_type_leaves_out_only_its_sender():
    replies = [({"answer": 2}, {}), ({"answer": "x"}, {}), ({}, as_text("3")), ({}, as_text("{"))]
    assert answers_of(dict(enumerate(Message(*reply) for reply in replies)), int) == {0: 2, 2: 3}
