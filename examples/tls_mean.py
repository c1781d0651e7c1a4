"""Three hospitals' mean length of stay, over mutual TLS. No server sees one hospital's figure.

python examples/tls_mean.py

Here the parties are processes of one machine. In earnest each makes its own key, and calls `play`.
"""

import multiprocessing
import socket
import tempfile
from pathlib import Path

from secfl.parties import Client, Server, TlsLinks, make_keys, run_federation
from secfl.protocols import MeanPlan

DAYS, PATIENTS = [4.0, 6.5, 5.0], [100, 200, 700]
PLAN = MeanPlan(bound=365, clients=3, max_weight=1000)


def server(server: Server) -> None:
    mean = server.mean(PLAN, round=1, deadline=60)
    if server.party == 0:
        print(f"{mean.value:.2f} days")


def client(client: Client) -> None:
    client.share(DAYS[client.number], PLAN, weight=PATIENTS[client.number], round=1)


def play(role: str, folder: Path) -> None:
    links = TlsLinks(role, folder / "roster.toml", folder / f"{role}.key")
    run_federation(server, client, clients=3, comm=links, agreement="measure = days in hospital")


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        servers = [f"server{k}=127.0.0.1:{free.getsockname()[1]}" for k, free in enumerate((a, b))]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        entries = make_keys([*servers, "dealer", "client0", "client1", "client2"], folder)
        (folder / "roster.toml").write_text("".join(entry.read_text() for entry in entries))
        parties = [multiprocessing.Process(target=play, args=(e.stem, folder)) for e in entries]
        for party in parties:
            party.start()
        for party in parties:
            party.join()
