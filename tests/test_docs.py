"""The Python snippets in README.md and docs/."""

import ast
import re
import shutil
from pathlib import Path

import matplotlib
import pytest

ROOT = Path(__file__).parents[1]


def read_snippets(path):
    return re.findall(r"^```python\n(.*?)^```", path.read_text(encoding="utf-8"), re.S | re.M)


def test_snippet_imports_and_their_attributes_exist():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    snippets = [(page.name, ast.parse(snippet)) for page in pages for snippet in read_snippets(page)]
    assert snippets
    for page_name, tree in snippets:
        namespace = {}
        imports = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
        exec(compile(ast.Module(imports, []), page_name, "exec"), namespace)
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute) and (name := getattr(node.value, "id", None)) in namespace:
                assert hasattr(namespace[name], node.attr), f"{page_name}: {name}.{node.attr}"


@pytest.mark.parametrize(
    ("page", "expected"), [("evaluation.md", "mAP"), ("inspection.md", "order accuracy")]
)
def test_snippets_run_on_trained_workdir(
    page, expected, get_trained_run, demo_data, tmp_path, monkeypatch, capsys
):
    workdir = shutil.copytree(get_trained_run("default")[0], tmp_path / "runs/demo")
    shutil.copytree(demo_data, workdir / "data")
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    for snippet in read_snippets(ROOT / "docs" / page):
        exec(snippet, {})
    assert expected in capsys.readouterr().out
