"""What some tests need from outside the project."""

import os

import pytest
from huggingface_hub import hf_hub_download

import auricle


def unavailable(what):
    """CI has every outside resource, so there a missing one is a failure."""
    (pytest.fail if os.environ.get("AURICLE_TEST_STRICT") else pytest.skip)(what)


def load_from_hub(model, **options):
    try:
        return auricle.load(model, **options)
    except auricle.ModelError as error:
        if "is not cached" not in str(error):
            raise
        unavailable(str(error))


def checkpoint_from_hub(model):
    try:
        return hf_hub_download(model, "model.safetensors")
    except FileNotFoundError as error:
        unavailable(str(error))
