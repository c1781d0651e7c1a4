"""`secfl keys`."""

from pathlib import Path
from typing import Annotated

import typer


def keys(
    roles: Annotated[
        list[str],
        typer.Argument(
            metavar="ROLE...",
            help="server0=HOST:PORT, server1=HOST:PORT, dealer, client0, client1 and so on.",
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write the files.")] = Path(),
) -> None:
    """Make a party's key and certificate, for `secfl party`.

    ROLE.key stays with the party. ROLE.pub is its entry in the roster, which all parties share.
    """
    from secfl.errors import printable
    from secfl.parties import make_keys

    for entry in make_keys(roles, out):
        print(printable(f"Keep {entry.with_suffix('.key')} secret, and hand out {entry}."))
    print("Every party's entry together makes the roster: cat *.pub > roster.toml")
