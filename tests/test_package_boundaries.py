"""Rules between the top-level packages that import-linter, which sees only modules, cannot check."""

import ast
import functools
from collections import defaultdict
from pathlib import Path

import pytest

import fastlin

PACKAGE_ROOT = Path(fastlin.__file__).parent
PACKAGES = sorted(path.parent.name for path in PACKAGE_ROOT.glob("*/__init__.py") if path.parent.name != "_kernels")
NAMED_TUPLE_MEMBERS = {"_replace", "_asdict", "_fields", "_make"}
LAYOUT_ATTRIBUTES = {"values", "indices", "indptr", "row_indices"}


@functools.cache
def get_syntax_nodes(package):
    """Return (location, node) for every syntax node in the Python modules of a top-level package."""
    return [
        (f"{path.relative_to(PACKAGE_ROOT)}:{getattr(node, 'lineno', 0)}", node)
        for path in sorted((PACKAGE_ROOT / package).rglob("*.py"))
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
    ]


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in NAMED_TUPLE_MEMBERS


def is_self_or_super(node):
    return ast.unparse(node) in ("self", "cls", "super()")


@functools.cache
def find_defining_packages():
    """Return the packages that define each function, class or attribute name."""
    packages_by_name = defaultdict(set)
    for package in PACKAGES:
        for _, node in get_syntax_nodes(package):
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                packages_by_name[node.name].add(package)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                packages_by_name[node.id].add(package)
            elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and is_self_or_super(node.value):
                packages_by_name[node.attr].add(package)
    return dict(packages_by_name)


@pytest.mark.parametrize("package", PACKAGES)
def test_no_private_member_of_another_package_is_used(package):
    violations = []
    for location, node in get_syntax_nodes(package):
        if isinstance(node, ast.Attribute) and not is_self_or_super(node.value):
            names = [node.attr]
        elif isinstance(node, ast.ImportFrom):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "hasattr", "setattr"):
            names = [node.args[1].value] if isinstance(node.args[1], ast.Constant) else []
        else:
            continue
        for name in filter(is_private, names):
            # A name that fastlin does not define belongs to another library.
            if package not in find_defining_packages().get(name, {package}):
                violations.append(f"{location} {name}")
    assert violations == []


@pytest.mark.parametrize("package", [package for package in PACKAGES if package != "_data"])
def test_only_the_data_package_reads_the_matrix_layout(package):
    violations = [
        location
        for location, node in get_syntax_nodes(package)
        if isinstance(node, ast.Attribute)
        and node.attr in LAYOUT_ATTRIBUTES
        and ast.unparse(node.value).endswith("storage")
    ]
    assert violations == []


def test_package_imports_when_lazy_loading_is_disabled(run_python):
    """With `EAGER_IMPORT`, lazy_loader imports every public name while `fastlin` is only partially initialised."""
    script = "import fastlin; print(set(fastlin.__all__) <= set(vars(fastlin)))"
    assert run_python(script, EAGER_IMPORT="1") == "True"
