import ast
from pathlib import Path

import coalign

LAYERS = ["cli", "jobs", "report", "vision", "io", "sync", "adapt", "temporal", "domain", "ops", "storage"]
ROOT = Path(coalign.__file__).parent


def test_imports_point_down():
    upward = []
    for path in ROOT.glob("*/**/*.py"):
        own = LAYERS.index(path.relative_to(ROOT).parts[0])
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [f"{getattr(node, 'module', None) or ''}.{alias.name}".lstrip(".") for alias in node.names]
                upward += [
                    (path, n) for n in names for above in LAYERS[:own] if f"{n}.".startswith(f"coalign.{above}.")
                ]
    assert upward == []


def test_package_files_hold_no_logic():
    for path in ROOT.rglob("__init__.py"):
        body = ast.parse(path.read_text(encoding="utf-8")).body
        assert all(isinstance(node, ast.Expr | ast.ImportFrom | ast.Assign) for node in body), path
