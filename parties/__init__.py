"""Who talks to whom: transports, link encryption and roles. MPI is loaded only when used."""

from secfl.parties.client import Client
from secfl.parties.job import run_federation, run_mpi, run_over
from secfl.parties.keys import make_keys
from secfl.parties.message import Message
from secfl.parties.mpi_world import world_size
from secfl.parties.own_transport import Links
from secfl.parties.server import Server
from secfl.parties.tls_links import TlsLinks
from secfl.parties.withholding import RowQuorum

__all__ = [
    "Client",
    "Links",
    "Message",
    "RowQuorum",
    "Server",
    "TlsLinks",
    "make_keys",
    "run_federation",
    "run_mpi",
    "run_over",
    "world_size",
]
