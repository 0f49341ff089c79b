"""A function that is cut out of its file takes along what it needs, and nothing else."""

import ast
import textwrap

import pytest

from harness.contract.excerpts import render, statements_for


def cut(source, renamed=()):
    source = textwrap.dedent(source)
    return render(source, statements_for(ast.parse(source), "preprocess"), renamed)


def answer(code):
    exec(code, names := {})
    return names["preprocess"]("a")


@pytest.mark.parametrize(
    "source",
    [
        "table = {}\nfor each in 'ab':\n    table[each] = 2",
        "table = {}\ntable.update(a=2)",
        "table = {}\ndef fill():\n    table['a'] = 2\nfill()",
        "table = {}\ndef fill(what):\n    what['a'] = 2\nfill(table)",
        "def fill():\n    global table\n    table = {'a': 2}\nfill()",
        "try:\n    from absent import table\nexcept ImportError:\n    table = {'a': 2}",
        "from collections import *\ntable = Counter('aa')",
        "import absent, os.path; table = {os.path.basename('b/a'): 2}; absent.start()",
        "import functools as f\n@f.cache\ndef two():\n    return 2\nclass T:\n    a = two()\ntable = vars(T)",
        "table = {'a': 2}\nif __name__ == '__main__':\n    table = preprocess(absent)",
    ],
)
def test_what_fills_a_table_comes_along(source):
    unneeded = "import torch\nmodel = torch.nn.ReLU()\nmodel.eval()\ndef build():\n    return model, table\n"
    code = cut(f"{unneeded}{source}\ndef preprocess(text):\n    model = table[text]  # A comment.\n    return model")
    assert answer(code) == 2
    assert "torch" not in code
    assert "# A comment." in code


def test_names_that_give_way_keep_their_meaning():
    code = cut(
        """
        from operator import add as run
        LENGTH = 3
        def encode(text, LENGTH=LENGTH):
            return text.encode() * LENGTH
        class Tool:
            LENGTH = 1
            def encode(self, text):
                return encode(text, LENGTH=self.LENGTH + LENGTH)
        def preprocess(text):
            return run(encode(text), Tool().encode(text))
        """,
        ["run", "LENGTH", "encode"],
    )
    assert answer(f"{code}\nrun = LENGTH = encode = None") == b"a" * 7
