"""A party's key: an Ed25519 key and a self-signed certificate, in one file that only it reads."""

import datetime
import os
import re
import secrets
import ssl
from collections.abc import Iterable
from pathlib import Path

from secfl.parties.roster import SERVERS
from secfl.parties.tls_roster import (
    Address,
    SetupError,
    parse_address,
    rank_of,
    read_small,
    role_of,
    roster_entry,
)

_LIFETIME = datetime.timedelta(days=3650)  # a key is withdrawn by taking it off the roster


def make_keys(parties: Iterable[str], folder: str | os.PathLike[str] = ".") -> list[Path]:
    """For each ROLE, or server's ROLE=HOST:PORT, write ROLE.key and its roster entry ROLE.pub.

    It returns the entries' paths. If any of the files exists already, it writes none.
    """
    addresses: dict[int, Address | None] = {}
    for party in parties:
        role, has_address, address = party.partition("=")
        if ((rank := rank_of(role)) in SERVERS) != bool(has_address):
            raise SetupError(
                f"Give {role} "
                + ("no address." if has_address else f"its address, as in {role}=example.org:7400.")
            )
        addresses[rank] = parse_address(address) if has_address else None
    keys = {rank: Path(folder, f"{role_of(rank)}.key") for rank in addresses}
    for key in keys.values():
        for path in filter(os.path.lexists, [key, key.with_suffix(".pub")]):
            raise SetupError(f"{path} exists already, and a key is never overwritten.")
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
        for rank, key in keys.items():
            secret, certificate = _generate(role_of(rank))
            _create(key, secret + ssl.DER_cert_to_PEM_cert(certificate), 0o600)
            _create(
                key.with_suffix(".pub"), roster_entry(rank, certificate, addresses[rank]), 0o644
            )
    except OSError as error:
        raise SetupError(f"Cannot write {error.filename}: {error.strerror}.") from None
    return [key.with_suffix(".pub") for key in keys.values()]


def certificate_in(key: Path) -> bytes:
    """The certificate in a key file, which must be private and sound."""
    found = re.search(f"{ssl.PEM_HEADER}.*?{ssl.PEM_FOOTER}", read_small(key), re.DOTALL)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(key, password="")
        certificate = ssl.PEM_cert_to_DER_cert(found[0] if found else "")
    except (ssl.SSLError, ValueError):
        raise SetupError(f"{key} does not hold a key and its certificate.") from None
    if key.stat().st_mode & 0o077:
        raise SetupError(f"Other users have access to {key}. Run chmod 600 on it.")
    return certificate


def tls_context(key: Path, trusted: Iterable[bytes], *, listening: bool) -> ssl.SSLContext:
    """TLS 1.3, in which the peer must show one of these certificates. No authority is trusted."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if listening else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname, context.verify_mode = False, ssl.CERT_REQUIRED
    if listening:
        context.num_tickets = 0
    context.load_cert_chain(key, password="")
    context.load_verify_locations(cadata=b"".join(trusted))
    return context


def _create(path: Path, text: str, mode: int) -> None:
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "w") as file:
        file.write(text)


def _generate(role: str) -> tuple[str, bytes]:
    """A private key in PEM, and its certificate in DER."""
    from cryptography import x509
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key, now = Ed25519PrivateKey.generate(), datetime.datetime.now(datetime.UTC)
    # OpenSSL finds a trusted certificate by its name, so no two may share one.
    name = x509.Name.from_rfc4514_string(f"CN=secfl {role} {secrets.token_hex(4)}")
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(days=1))  # clocks differ
        .not_valid_after(now + _LIFETIME)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, None)
    )
    secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return secret.decode(), certificate.public_bytes(Encoding.DER)
