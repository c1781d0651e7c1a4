"""The mathematics of two-server computation. Importing it loads neither torch, MPI nor numba."""

from secfl.protocols.aggregation import Mean
from secfl.protocols.channel import Channel
from secfl.protocols.clustering import two_means
from secfl.protocols.cost import Cost
from secfl.protocols.described_clustering import two_means_as_described
from secfl.protocols.errors import PeerError, ProtocolError, QuorumError, RangeError, SecflError
from secfl.protocols.fixed_point import FixedPoint
from secfl.protocols.functions import (
    concatenate,
    cosine_similarity,
    maximum,
    minimum,
    stack,
    where,
)
from secfl.protocols.generator import Generator
from secfl.protocols.mean_plan import MeanPlan
from secfl.protocols.party import Opening
from secfl.protocols.session import Session
from secfl.protocols.shared import Shared
from secfl.protocols.sharing import reconstruct, share
from secfl.protocols.simulation import simulate

__all__ = [
    "Channel",
    "Cost",
    "FixedPoint",
    "Generator",
    "Mean",
    "MeanPlan",
    "Opening",
    "PeerError",
    "ProtocolError",
    "QuorumError",
    "RangeError",
    "SecflError",
    "Session",
    "Shared",
    "concatenate",
    "cosine_similarity",
    "maximum",
    "minimum",
    "reconstruct",
    "share",
    "simulate",
    "stack",
    "two_means",
    "two_means_as_described",
    "where",
]
