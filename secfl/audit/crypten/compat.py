"""Imports CrypTen 0.4.1 from its own folder, beside a torch that it predates."""

import os
import sys
import types

from secfl.audit.crypten.install import folder

os.environ["GLOO_SOCKET_IFNAME"] = "lo"  # or gloo binds the host name's address
sys.path.append(str(folder()))

# CrypTen imports these for its ONNX converter, which nothing here uses.
for name, attribute in [
    ("torch.onnx._internal.registration", "registry"),
    ("onnx", "numpy_helper"),
]:
    sys.modules[name] = types.ModuleType(name)
    setattr(sys.modules[name], attribute, None)

import crypten  # noqa: E402

__all__ = ["crypten"]
