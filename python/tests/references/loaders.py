"""The three processors that the tests compare."""

import functools

import transformers as hf

import framefeed
import framefeed.transformers

LOADERS = {
    "reference": hf.AutoProcessor.from_pretrained,
    "drop-in": framefeed.transformers.from_pretrained,
    "native": functools.partial(framefeed.Processor.from_pretrained, device="cpu", dtype="float32"),
}
