"""`secfl audit`."""

from typing import Annotated

import typer


def audit(
    install_crypten: Annotated[
        bool, typer.Option("--install-crypten", help="Install CrypTen for the cross-check.")
    ] = False,
) -> None:
    """Prepare the cross-check of the protocols against CrypTen."""
    from secfl.audit.crypten.install import install

    if install_crypten:
        install()
