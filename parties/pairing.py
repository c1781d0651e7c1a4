"""How the servers agree on who counts.

1. Server 0 takes a client's message, keeps it, and sends server 1 its fingerprint.
2. Only then does server 1 fetch its own part. If that is whole and matches, the client counts, and
   server 1 says so.
3. Server 1 closes the round, once it waits for nobody or the deadline has passed.

So server 1 alone decides, and it counts nobody whose part server 0 lacks. Neither waits for the
other between clients.
"""

import hashlib
from collections.abc import Iterator

import numpy as np

from secfl.parties.link import Link
from secfl.parties.roll_call import Answer, RollCall
from secfl.protocols.errors import ProtocolError
from secfl.protocols.party import Party

_NUMBER = 8  # bytes


def pair(
    core: Party, other: Link, call: RollCall, terms: object, same_payload: bool = False
) -> Iterator[Answer]:
    """The answers that both servers have, in one order. The caller must take them all.

    Their payloads are shares, unless they should be the `same_payload`.
    """
    core.begin("upload", f"of round {call.round}", (terms, call.clients, call.is_strict))
    core.send()
    core.receive()
    call.start_clock()  # the time that one server waited for the other is not the clients'
    return (_offer if core.index == 0 else _decide)(core, other, call, same_payload)


def _offer(core: Party, other: Link, call: RollCall, same_payload: bool) -> Iterator[Answer]:
    kept: dict[int, Answer] = {}
    texts: dict[bytes, bytes] = {}  # one copy serves all the clients that describe theirs alike
    while True:
        is_listening = (call.waiting or not call.is_strict) and not call.has_expired
        if is_listening and (answer := call.next(other.has_news)):
            _tell(core, answer.client, _fingerprint(answer, same_payload))
            if answer.text is not None:
                kept[answer.client] = answer._replace(
                    text=texts.setdefault(answer.text, answer.text)
                )
        elif notice := core.receive():
            yield kept.pop(int.from_bytes(notice))
        else:
            core.send()
            return


def _decide(core: Party, other: Link, call: RollCall, same_payload: bool) -> Iterator[Answer]:
    offered: dict[int, bytes] = {}
    call.is_due = offered.__contains__
    while call.waiting and not call.has_expired:
        if answer := call.next(other.has_news):
            if answer.text is None:
                continue
            if offered.pop(answer.client) == _fingerprint(answer, same_payload):
                _tell(core, answer.client)
                yield answer
            else:
                call.reject(
                    ProtocolError(f"client {answer.client} told the servers different things")
                )
            del answer  # or it would be held while the next is fetched
        elif not call.has_expired:
            notice = bytes(core.receive())
            client, fingerprint = int.from_bytes(notice[:_NUMBER]), notice[_NUMBER:]
            if fingerprint:
                offered[client] = fingerprint
            else:
                call.excuse(client)
    core.send()
    while core.receive():  # offers that crossed the close
        pass


def _tell(core: Party, client: int, fingerprint: bytes = b"") -> None:
    core.send(np.frombuffer(client.to_bytes(_NUMBER) + fingerprint, np.uint8))


def _fingerprint(answer: Answer, with_payload: bool) -> bytes:
    if answer.text is None:
        return b""
    digest = hashlib.sha256(len(answer.text).to_bytes(_NUMBER) + answer.text)
    digest.update(answer.payload if with_payload else answer.serial.to_bytes(_NUMBER))
    return digest.digest()
