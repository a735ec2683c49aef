"""Times vLLM's front end with and without the plug-in, on the files that it is given.

Usage: python benchmark.py CHECKPOINT FILE...
"""

import statistics
import sys
from pathlib import Path

from frontend import Frontend, assert_same_prompt, measure_cost, render_chat

ROUND_COUNT = 5
# vLLM rejects a minute of 1080p by default.
UNBOUNDED = {"environment": {"VLLM_MAX_MEDIA_REQUEST_DECODE_BYTES": "0"}}


def main(model, *files):
    with Frontend(is_plugin_enabled=False) as baseline, Frontend(is_plugin_enabled=True) as plugin:
        frontends = {"vLLM": baseline, "framefeed": plugin}
        for file in (Path(name).resolve() for name in files):
            assert_same_prompt(
                *(
                    frontend.run(render_chat, model, file, **UNBOUNDED)
                    for frontend in frontends.values()
                )
            )
            rounds = [
                [
                    frontend.run(measure_cost, model, file, **UNBOUNDED)
                    for frontend in frontends.values()
                ]
                for _ in range(ROUND_COUNT)
            ]
            for name, costs in zip(frontends, zip(*rounds, strict=True), strict=True):
                seconds, peak_bytes = map(statistics.median, zip(*costs, strict=True))
                print(f"{file.name:24}{name:10}{seconds * 1e3:7.0f} ms{peak_bytes / 1e6:7.0f} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
