"""The roster file: where the servers listen, and which certificate plays which role."""

import base64
import re
import ssl
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from secfl.parties.roster import FIRST_HOST, SERVERS
from secfl.protocols.errors import SecflError

Address = tuple[str, int]
_FIRST_ROLES = ("server0", "server1", "dealer")
_LARGEST_FILE = 1 << 22


class SetupError(SecflError):
    """A role, key, roster or address cannot be used."""


@dataclass(frozen=True)
class TlsRoster:
    #: The servers'.
    addresses: tuple[Address, ...]
    #: By rank, in DER.
    certificates: tuple[bytes, ...]


def role_of(rank: int) -> str:
    return _FIRST_ROLES[rank] if rank < FIRST_HOST else f"client{rank - FIRST_HOST}"


def rank_of(role: str) -> int:
    name = re.sub(r"[ _-]", "", role.lower())
    if name in _FIRST_ROLES:
        return _FIRST_ROLES.index(name)
    if client := re.fullmatch(r"client([0-9]{1,6})", name):
        return FIRST_HOST + int(client[1])
    raise SetupError(
        f"{role[:50]!r} is not a role. The roles are server0, server1, dealer, client0, client1..."
    )


def parse_address(text: Any) -> Address:
    found = re.fullmatch(r"(?:([\w.-]+)|\[([\w:.%]+)\]):([0-9]{1,5})", str(text).strip(), re.ASCII)
    if not found or not 0 < int(found[3]) < 1 << 16:
        raise SetupError(f"{str(text)[:80]!r} is not an address such as host.example.org:7400.")
    return found[1] or found[2], int(found[3])


def show_address(address: Address) -> str:
    host, port = address[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def roster_entry(rank: int, certificate: bytes, address: Address | None) -> str:
    """A roster is these entries, one after another in any order."""
    where = f'address = "{show_address(address)}"\n' if address else ""
    return f'[{role_of(rank)}]\n{where}certificate = "{base64.b64encode(certificate).decode()}"\n\n'


def read_roster(path: Path) -> TlsRoster:
    try:
        return _parse(tomllib.loads(read_small(path)))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise SetupError(f"The roster {path} is not valid TOML: {error}.") from None
    except _Fault as fault:
        raise SetupError(f"In the roster {path}, {fault}") from None


def read_small(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > _LARGEST_FILE:
        raise SetupError(f"{path} is larger than the limit of {_LARGEST_FILE:,} bytes.")
    # Entries that were saved apart may each begin with a byte order mark.
    return content.decode(errors="replace").replace("\ufeff", "")


class _Fault(Exception):
    pass


def _parse(tables: dict[str, Any]) -> TlsRoster:
    addresses: dict[int, Address] = {}
    certificates: dict[int, bytes] = {}
    for role, entry in tables.items():
        try:
            rank = rank_of(role)
            keys = ["address", "certificate"] if rank in SERVERS else ["certificate"]
            if rank in certificates:
                raise _Fault(f"{role_of(rank)} has two entries.")
            if not isinstance(entry, dict) or sorted(entry) != keys:
                raise _Fault(f"[{role}] must have {' and '.join(keys)}, and nothing else.")
            certificates[rank] = _certificate(role, entry["certificate"])
            if rank in SERVERS:
                addresses[rank] = parse_address(entry["address"])
        except SetupError as error:
            raise _Fault(error) from None
    ranks = range(max(len(certificates), FIRST_HOST))
    holders: dict[bytes, int] = {}
    for rank in ranks:
        if rank not in certificates:
            raise _Fault(f"{role_of(rank)} is missing.")
        if (first := holders.setdefault(certificates[rank], rank)) != rank:
            raise _Fault(f"{role_of(first)} and {role_of(rank)} have the same certificate.")
    if addresses[0] == addresses[1]:
        raise _Fault("the two servers have the same address.")
    return TlsRoster((addresses[0], addresses[1]), tuple(certificates[rank] for rank in ranks))


def _certificate(role: str, text: Any) -> bytes:
    try:
        certificate = base64.b64decode(text)
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=certificate)
    except (ValueError, TypeError, ssl.SSLError):
        raise _Fault(f"the certificate of {role} is damaged. Copy it from its .pub file.") from None
    return certificate
