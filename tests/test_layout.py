import ast
from graphlib import TopologicalSorter

from support import ROOT

LAYERS = [
    {"__main__"},
    {"cli"},
    {"benchmark", "ui"},
    {"__init__"},
    {"multiplex", "previews"},
    {"training", "export"},
    {"estimation"},
    {"network", "photo"},
    {"rendering"},
    {"editing"},
    {"material"},
    {"images"},
    {"documents", "outputs"},
    {"files"},
    {"errors", "progress"},
]
DEPTH = {package: depth for depth, packages in enumerate(LAYERS) for package in packages}
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text(encoding="utf-8"))
    for path in ROOT.glob("svcap/**/*.py")
}


def imported(tree):
    """svcap's modules that a module imports, at any depth and in any spelling."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), "imports are absolute"
            parent = getattr(node, "module", "")
            for alias in node.names:
                name = f"{parent}.{alias.name}".lstrip(".")
                if name.split(".")[0] == "svcap":
                    yield next(m for m in (name, f"{name}.__init__", parent, f"{parent}.__init__") if m in TREES)


def test_every_spelling_of_an_import_is_seen():
    source = "import svcap\nimport svcap.files\nfrom svcap import cli, infer\nfrom svcap.errors import SvcapError"
    expected = ["svcap.__init__", "svcap.files", "svcap.cli.__init__", "svcap.__init__", "svcap.errors"]
    assert list(imported(ast.parse(source))) == expected


def test_imports_point_only_down():
    assert "svcap.outputs" in TREES
    for module, tree in TREES.items():
        own = module.split(".")[1]
        for other in imported(tree):
            layer = other.split(".")[1]
            assert layer == own or DEPTH[layer] > DEPTH[own], f"{module} imports {other}"


def test_no_modules_import_each_other():
    assert len([*TopologicalSorter({m: {*imported(tree)} - {m} for m, tree in TREES.items()}).static_order()]) > 100


def test_only_the_cli_prints():
    for module, tree in TREES.items():
        prints = any(getattr(node, "id", None) == "print" for node in ast.walk(tree))
        assert module.startswith("svcap.cli.") or not prints, f"{module} prints"
