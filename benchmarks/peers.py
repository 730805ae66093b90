"""The published implementations, loaded from their wheels. `make peers` installs them."""

import importlib
import importlib.util
import warnings
from functools import cache
from pathlib import Path
from types import ModuleType


@cache
def load(name: str) -> ModuleType | None:
    """The module, or None if its package is not installed."""
    package, *path = name.split(".")
    found = importlib.util.find_spec(package)
    if found is None:
        return None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if package != "dlc2action":
            return importlib.import_module(name)
        # The package needs dozens of others, but its loss file needs only torch.
        file = Path(found.origin).parent.joinpath(*path).with_suffix(".py")
        spec = importlib.util.spec_from_file_location(name, file)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module
