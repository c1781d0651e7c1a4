"""The federated methods: one file each, found by its name.

A method's file defines `run(federation, settings) -> Outcome`, which both servers execute; the
`@task` functions that it has clients run; `plan(config, settings) -> Plan`, its privacy budget;
and `Settings`, its table in the config. It is imported on servers, so it may import torch only
inside a task.
"""

import importlib
import pkgutil
from types import ModuleType

METHODS: dict[str, ModuleType] = {
    found.name: importlib.import_module(f"{__name__}.{found.name}")
    for found in pkgutil.iter_modules(__path__)
    if not found.name.startswith("_")
}
