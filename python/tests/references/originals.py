"""The third-party programs that framefeed replaces. They are not part of this repository."""

import importlib.util
import os
from pathlib import Path

import pytest


def import_upstream(name, monkeypatch):
    if not (directory := os.environ.get("FRAMEFEED_UPSTREAM")):
        pytest.skip(f"FRAMEFEED_UPSTREAM is not set to a directory that holds {name}.py")
    path = Path(directory, f"{name}.py")
    spec = importlib.util.spec_from_file_location(name, path)
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(importlib.sys.modules, name, module)
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    spec.loader.exec_module(module)
    return module
