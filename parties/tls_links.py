"""Connecting parties that run apart, over mutual TLS.

Every party dials the servers, again and again until they answer, so they may start in any order. It
says which role it plays and on which terms. A server admits it if its certificate is the one pinned
to that role and the terms are the server's own. Otherwise the party may put that right and come
again. The servers start the job together, once all have come or the wait is over.
"""

import hashlib
import itertools
import logging
import math
import os
import resource
import socket
import ssl
import time
from contextlib import suppress
from pathlib import Path

from secfl.parties.agreement import LONGEST_TERMS, compare_terms
from secfl.parties.keys import certificate_in, tls_context
from secfl.parties.roster import FIRST_HOST, SERVERS, Roster
from secfl.parties.tls_roster import (
    Address,
    SetupError,
    parse_address,
    rank_of,
    read_roster,
    role_of,
    show_address,
)
from secfl.parties.tls_transport import TlsNetwork, TlsWire, explain
from secfl.protocols.errors import PeerError, ProtocolError, SecflError

WAIT = 600.0
_HANDSHAKE, _REDIAL = 20.0, 0.2  # seconds
_MOST_CALLERS = 256  # connections that have yet to say who they are
_MOST_WARNINGS = 100
_RANK = 4  # bytes
_START = memoryview(b"start")

_log = logging.getLogger("secfl")


class TlsLinks:
    """A party's place in a job over mutual TLS. It connects when the job is run.

    `wait` is how many seconds a party waits for the others to come. A server binds to its address
    in the roster, or to `listen` if that address leads to it through a gateway.
    """

    def __init__(
        self,
        role: str,
        roster: str | os.PathLike[str] = "roster.toml",
        key: str | os.PathLike[str] | None = None,
        *,
        wait: float = WAIT,
        listen: str | None = None,
    ) -> None:
        self.rank, self.wait, self.roster = rank_of(role), wait, read_roster(Path(roster))
        self.size, role = len(self.roster.certificates), role_of(self.rank)
        self.key = Path(key or f"{role}.key")
        if not 0 < wait < math.inf:
            raise SetupError(f"The wait must be a positive number of seconds, not {wait}.")
        if self.rank >= self.size:
            raise SetupError(f"The roster {roster} has no {role}.")
        if certificate_in(self.key) != self.roster.certificates[self.rank]:
            raise SetupError(f"{self.key} is not the key that the roster {roster} pins to {role}.")
        if listen and self.rank not in SERVERS:
            raise SetupError("Only the servers listen.")
        self.listen = parse_address(listen) if listen else None
        #: Whether the parties have met, and the job has begun.
        self.has_started = False

    @property
    def pins(self) -> str:
        """Lines for the parties' agreement, so that they all have the same roster."""
        return "".join(
            f"{role_of(rank)}'s certificate = {hashlib.sha256(certificate).hexdigest()[:32]}\n"
            for rank, certificate in enumerate(self.roster.certificates)
        )


def connect(links: TlsLinks, network: TlsNetwork, roster: Roster, terms: bytes) -> None:
    """Fill the network with wires. Clients that do not come in time have none."""
    rank, wires, end = links.rank, network.wires, time.monotonic() + links.wait
    if rank not in SERVERS:
        for server in SERVERS:
            wires[server] = _dial(links, network, server, roster.title(server), terms, end)
        _log.info("Connected. Waiting for the other parties.")
        for server in SERVERS:
            _read(network, wires[server], 2 * links.wait + 2 * _HANDSHAKE)
        return
    with _listen(links.listen or links.roster.addresses[rank]) as listener:
        if rank == 1:
            wires[0] = _dial(links, network, 0, roster.title(0), terms, end)
        door = _Door(links, network, roster, terms, listener)
        try:
            network.wait(door.admit_all, max(end - time.monotonic(), min(links.wait, _HANDSHAKE)))
        finally:
            door.close()
    for peer in roster.peers_of(rank):
        if peer not in wires and peer < FIRST_HOST:
            raise PeerError(f"{roster.title(peer)} did not connect within {links.wait:g} s")
    network.wires = dict(sorted(wires.items()))
    other = wires[1 - rank]
    other.post(_START)
    if not door.is_other_ready:
        _read(network, other, links.wait + 2 * _HANDSHAKE)
    for wire in wires.values():
        if wire is not other:
            wire.post(_START)
    _log.info("Starting, with %d of %d parties.", len(wires) + 1, roster.ranks)


def _listen(address: Address) -> socket.socket:
    with suppress(ValueError, OSError):  # each party takes a file descriptor
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
    try:
        listener = socket.create_server(address, family=family, backlog=socket.SOMAXCONN)
    except (OSError, UnicodeError) as error:
        raise SetupError(f"Cannot listen on {show_address(address)}: {error}.") from None
    listener.setblocking(False)
    _log.info("Listening on %s.", show_address(listener.getsockname()))
    return listener


def _dial(
    links: TlsLinks, network: TlsNetwork, server: int, title: str, terms: bytes, end: float
) -> TlsWire:
    address, pinned = links.roster.addresses[server], links.roster.certificates[server]
    context = tls_context(links.key, [pinned], listening=False)
    where = f"{title} at {show_address(address)}"
    for attempt in itertools.count():
        wire = None
        try:
            with socket.create_connection(address, min(_HANDSHAKE, links.wait)) as plain:
                wire = TlsWire(network, context.wrap_socket(plain), title)
            if wire.connection.getpeercert(binary_form=True) != pinned:
                raise ProtocolError(f"{where} does not show the certificate that the roster pins")
            wire.post(memoryview(links.rank.to_bytes(_RANK) + terms))
            if answer := _read(network, wire, _HANDSHAKE):
                compare_terms(terms, answer, title)
                raise ProtocolError(f"{where} pins this party's certificate to another role")
            return wire
        except (OSError, UnicodeError, SecflError) as error:
            if wire:
                wire.close()
            reason = _reason_to_redial(error, where)
        if time.monotonic() > end:
            break
        if not attempt:
            _log.info("Waiting for %s.", where)
        time.sleep(_REDIAL)
    raise PeerError(f"{where} could not be reached for {links.wait:g} s: {reason}")


def _reason_to_redial(error: Exception, where: str) -> str:
    """It raises if another try would end the same way."""
    cause = error.__cause__ if isinstance(error, PeerError) else error
    if isinstance(cause, ssl.SSLCertVerificationError):
        raise ProtocolError(f"{where} is refused: {explain(cause)}") from None
    if isinstance(cause, ssl.SSLError) and "ALERT" in (cause.reason or ""):
        raise ProtocolError(
            f"{where} refused this party's certificate ({explain(cause)}). Is it on their roster?"
        ) from None
    if isinstance(error, ProtocolError):
        raise error
    return explain(error) if isinstance(error, OSError) else str(error)


def _read(network: TlsNetwork, wire: TlsWire, timeout: float) -> bytes:
    frame = None

    def has_come() -> bool:
        nonlocal frame
        return (frame := wire.poll(LONGEST_TERMS)) is not None

    if not network.wait(has_come, timeout) or frame is None:
        raise PeerError(f"{wire.peer} sent nothing for {timeout:g} s")
    return bytes(frame)


class _Door:
    """A server's callers. All their handshakes go on at once, so that none holds up another."""

    def __init__(
        self,
        links: TlsLinks,
        network: TlsNetwork,
        roster: Roster,
        terms: bytes,
        listener: socket.socket,
    ) -> None:
        self._network, self._roster, self._terms, self._listener = network, roster, terms, listener
        self._other = 1 - links.rank
        certificates = links.roster.certificates
        self._ranks = {certificates[rank]: rank for rank in range(links.rank + 1, links.size)}
        self._context = tls_context(links.key, self._ranks, listening=True)
        self._callers: dict[TlsWire, float] = {}  # and when each came
        self._warnings = 0
        self.is_other_ready = False

    def admit_all(self) -> bool:
        """Whether everybody is in."""
        self._accept()
        for wire, since in list(self._callers.items()):
            try:
                if (hello := wire.poll(_RANK + LONGEST_TERMS)) is not None:
                    self._admit(wire, bytes(hello))
                elif time.monotonic() > since + _HANDSHAKE:
                    raise PeerError(f"{wire.peer} did not say who it is")
            except SecflError as error:
                self._turn_away(wire, error)
        self._notice_departures()
        return len(self._network.wires) == self._roster.ranks - 1

    def close(self) -> None:
        for wire in self._callers:
            wire.close()

    def _accept(self) -> None:
        self._network.awaited.add(self._listener)
        with suppress(OSError):  # nobody is there, or the caller has left already
            plain, address = self._listener.accept()
            with plain:
                secure = self._context.wrap_socket(
                    plain, server_side=True, do_handshake_on_connect=False
                )
            wire = TlsWire(self._network, secure, show_address(address))
            self._callers[wire] = time.monotonic()
        if len(self._callers) > _MOST_CALLERS:
            oldest = next(iter(self._callers))
            self._turn_away(oldest, PeerError(f"{oldest.peer} did not say who it is"))

    def _admit(self, wire: TlsWire, hello: bytes) -> None:
        rank = self._ranks.get(wire.connection.getpeercert(binary_form=True) or b"")
        if rank is None:
            raise ProtocolError(f"{wire.peer} showed a certificate that is not on the roster")
        wire.peer = self._roster.title(rank)
        claimed = int.from_bytes(hello[:_RANK])
        if (claimed, hello[_RANK:]) != (rank, self._terms):
            wire.post(memoryview(self._terms))  # from which the caller can tell what is wrong
            if claimed != rank:
                raise ProtocolError(f"{wire.peer} posed as {role_of(claimed)}")
            compare_terms(self._terms, hello[_RANK:], wire.peer)
        del self._callers[wire]
        self._forget(rank)  # a party that was started again replaces itself
        self._network.wires[rank] = wire
        wire.post(memoryview(b""))
        _log.info("Admitted %s.", wire.peer)

    def _notice_departures(self) -> None:
        for rank, wire in list(self._network.wires.items()):
            try:
                if wire.poll(len(_START)) is not None:
                    if rank != self._other:
                        raise ProtocolError(f"{wire.peer} spoke before the start")
                    self.is_other_ready = True
            except SecflError as error:
                if rank == 0:  # which is dialled, and so cannot come again
                    raise
                self._forget(rank)
                self._warn(error)

    def _forget(self, rank: int) -> None:
        if wire := self._network.wires.pop(rank, None):
            wire.close()
            self.is_other_ready &= rank != self._other

    def _turn_away(self, wire: TlsWire, error: SecflError) -> None:
        del self._callers[wire]
        wire.close()
        self._warn(error)

    def _warn(self, error: SecflError) -> None:
        self._warnings += 1
        if self._warnings <= _MOST_WARNINGS:
            _log.warning("A connection was dropped: %s.", error)
