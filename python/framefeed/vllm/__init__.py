"""The plug-in for vLLM.

VLLM_PLUGINS=framefeed vllm serve MODEL --media-io-kwargs '{"video":{"video_backend":"framefeed"}}'
"""

import os


def register() -> None:
    """The entry point. Without VLLM_PLUGINS, vLLM calls every plug-in that is installed."""
    if "framefeed" in os.environ.get("VLLM_PLUGINS", "").split(","):
        from framefeed.vllm import loader, models

        loader.register_loader()
        models.register_processors()
