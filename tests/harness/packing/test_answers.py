"""A pack gives an embedding only where it can do all that sentence-transformers would."""

import json

import pytest

from harness.packing.answers import _embedding_part
from tests.calls import write

MEAN = {"1_Pooling/config.json": {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": False}}
LOWER = {"do_lower_case": True}


def steps(*names):
    return {"modules.json": [{"type": f"sentence_transformers.models.{name}"} for name in names]}


@pytest.mark.parametrize(
    ("files", "normalises"),
    [
        (MEAN | steps("Transformer", "Pooling", "Normalize"), True),
        (MEAN | {"sentence_bert_config.json": LOWER, "tokenizer_config.json": LOWER}, False),
        (MEAN | {"sentence_bert_config.json": LOWER}, None),
        (MEAN | steps("Transformer", "Pooling", "Dense"), None),
        ({"1_Pooling/config.json": {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True}}, None),
        ({}, None),
    ],
)
def test_the_steps_after_the_model(tmp_path, files, normalises):
    for name, content in files.items():
        write(tmp_path / name, json.dumps(content))
    part = _embedding_part(tmp_path, "states")
    assert (part and part.constants["NORMALISES"]) == normalises
