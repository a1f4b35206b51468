import ast

from support import ROOT

LAYERS = [
    {"cli"},
    {"benchmark", "ui"},
    {"multiplex"},
    {"training", "export"},
    {"estimation"},
    {"network", "photo"},
    {"rendering"},
    {"editing"},
    {"material"},
    {"documents", "outputs"},
    {"errors", "files", "progress"},
]
DEPTH = {package: depth for depth, packages in enumerate(LAYERS) for package in packages}


def test_imports_point_only_down_and_only_the_cli_prints():
    paths = list(ROOT.glob("svcap/*/**/*.py"))
    assert paths
    for path in paths:
        own = path.relative_to(ROOT).parts[1]
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("svcap."):
                other = node.module.split(".")[1]
                assert other == own or DEPTH[other] > DEPTH[own], f"{path} imports {node.module}"
            assert own == "cli" or getattr(node, "id", None) != "print", f"{path} prints"
