"""Formats the results as Markdown tables and as an SVG chart."""

from dataclasses import dataclass
from html import escape

from workloads import LOWER_BOUND


@dataclass(frozen=True)
class Result:
    name: str
    median_seconds: float
    min_seconds: float
    first_seconds: float
    peak_bytes: int
    verdict: str

    @property
    def is_framefeed(self) -> bool:
        return self.name.startswith("framefeed")

    @property
    def on_gpu(self) -> bool:
        return self.name.endswith("CUDA")


def format_duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:#.3g}".rstrip(".") + f" {unit}"


def find_fastest_peer(results: list[Result], on_gpu: bool = False) -> Result | None:
    """Considers GPU peers only if `on_gpu` is set."""
    peers = [peer for peer in results if not peer.is_framefeed and peer.name != LOWER_BOUND]
    peers = [peer for peer in peers if on_gpu or not peer.on_gpu]
    return min(peers, key=lambda peer: peer.median_seconds, default=None)


def format_table(results: list[Result]) -> str:
    rows = [
        ["Implementation", "Median", "Best", "First call", "Peak memory", "Speedup", "Output"],
        ["---"] * 7,
    ]
    for result in results:
        peer = find_fastest_peer(results, result.on_gpu)
        speedup = f"{peer.median_seconds / result.median_seconds:.2f}×" if peer else ""
        times = map(
            format_duration, (result.median_seconds, result.min_seconds, result.first_seconds)
        )
        rows.append(
            [result.name, *times, f"{result.peak_bytes / 1e6:,.0f} MB", speedup, result.verdict]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def format_summary(workloads: dict[str, list[Result]]) -> str:
    """One row per CPU workload. The ratios use framefeed's Python time, or else its Rust time."""
    lines = [
        "| Workload | Fastest peer | Rust | Python | Speedup | Lower bound | ÷ bound | Command |",
        "|---|---|--:|--:|--:|--:|--:|--:|",
    ]
    for title, results in workloads.items():
        medians = {
            result.name.removeprefix("framefeed "): result.median_seconds for result in results
        }
        peer, seconds = find_fastest_peer(results), medians.get("Python", medians.get("Rust"))
        if not (peer and seconds):
            continue
        rust, python, lower_bound, command = (
            format_duration(medians[name]) if name in medians else ""
            for name in ("Rust", "Python", LOWER_BOUND, "command")
        )
        peer_cell = f"{peer.name}, {format_duration(peer.median_seconds)}"
        speedup = f"{peer.median_seconds / seconds:.1f}×"
        bound_ratio = lower_bound and f"{seconds / medians[LOWER_BOUND]:.2f}"
        cells = title, peer_cell, rust, python, speedup, lower_bound, bound_ratio, command
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def draw_chart(workloads: dict[str, list[Result]], machine: str) -> str:
    """Draws two bars per workload: the Python package and the fastest CPU peer."""
    left, max_width, pitch, text_color, blue = 240, 300, 44, "#1f2328", "#0969da"

    def format_text(x: float, y: float, text: str, style: str = "") -> str:
        return f'<text x="{x:.0f}" y="{y}" {style}>{escape(text)}</text>'

    parts = [
        format_text(16, 28, "Time to a model's tensors, from Python on the CPU", 'font-size="16"'),
        format_text(
            16, 48, f"{machine}. Shorter is better; each pair has its own scale.", 'fill="#59636e"'
        ),
    ]
    top = 68
    for title, results in workloads.items():
        framefeed = next((result for result in results if result.name == "framefeed Python"), None)
        peer = find_fastest_peer(results)
        if not (framefeed and peer):
            continue
        parts.append(format_text(left - 12, top + 20, title, 'text-anchor="end"'))
        max_seconds = max(framefeed.median_seconds, peer.median_seconds)
        ratio = f"framefeed, {peer.median_seconds / framefeed.median_seconds:.1f}× as fast"
        for y, result, color, label in (
            (top, framefeed, blue, ratio),
            (top + 17, peer, "#afb8c1", peer.name),
        ):
            width = max_width * result.median_seconds / max_seconds
            parts.append(
                f'<rect x="{left}" y="{y}" width="{width:.1f}" height="15" fill="{color}"/>'
            )
            style = f'fill="{blue}" font-weight="bold"' if result is framefeed else ""
            text = f"{format_duration(result.median_seconds)}: {label}"
            parts.append(format_text(left + width + 6, y + 12, text, style))
        top += pitch
    header = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 800 {top + 4}" width="800" '
        f'font-family="Helvetica, Arial, sans-serif" font-size="13" fill="{text_color}">'
    )
    return "\n".join(
        [header, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"]
    )
