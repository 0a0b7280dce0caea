"""Draws each library's fastest setting in each load, as SVG."""

from html import escape

from .plan import CONTENDERS, OURS, PLANS, UNAWAITED
from .results import Row, number

PANEL_WIDTH, PANEL_HEIGHT, LINE_HEIGHT = 480, 182, 19
MARGIN, HEADER = 16, 44
BAR_LEFT, BAR_WIDTH, WAIT_RIGHT = 140, 180, 450
COLOURS = {
    OURS: "#0b6bcb",
    UNAWAITED: "#7db4ec",
    "floor": "#d5d9de",
    "pg-floor": "#d5d9de",
    "my-floor": "#d5d9de",
}
PEER_COLOUR, INK, FAINT_INK = "#98a1ab", "#1f2328", "#59636e"


def text(x: float, y: float, content: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(content)}</text>'


def fastest_settings(row: Row) -> list[str]:
    """One setting for each library, fastest first. The fair lock of Redisson counts as another,
    and so does ours with a release that is not awaited.
    """
    chosen: dict[tuple[str, bool], str] = {}
    for name in sorted(row.samples, key=lambda name: -row.median(name, "rate")):
        library = name if name == UNAWAITED else name.split("-")[0]
        chosen.setdefault((library, CONTENDERS[name].fair), name)
    return list(chosen.values())


def panel(name: str, row: Row) -> list[str]:
    faint = f'fill="{FAINT_INK}" font-size="11"'
    parts = [
        text(0, 12, PLANS[name].title, 'font-size="13" font-weight="bold"'),
        text(BAR_LEFT, 30, "locks a second", faint),
        text(WAIT_RIGHT, 30, "longest wait", f'{faint} text-anchor="end"'),
    ]
    settings = fastest_settings(row)
    scale = BAR_WIDTH / max(max(row.values(setting, "rate")) for setting in settings)
    for place, setting in enumerate(settings):
        y = 42 + place * LINE_HEIGHT
        rates = row.values(setting, "rate")
        rate, wait = row.median(setting, "rate"), row.median(setting, "longest_ms")
        low, high = BAR_LEFT + min(rates) * scale, BAR_LEFT + max(rates) * scale
        weight = 'font-weight="bold"' if setting == OURS else ""
        size = (
            f'x="{BAR_LEFT}" y="{y - 7}" width="{max(rate * scale, 1):.1f}" height="14"'
        )
        parts += [
            text(
                BAR_LEFT - 8,
                y + 4,
                CONTENDERS[setting].label,
                f'text-anchor="end" {weight}',
            ),
            f'<rect {size} fill="{COLOURS.get(setting, PEER_COLOUR)}"/>',
            f'<path d="M{low:.1f} {y}H{high:.1f}" stroke="{INK}"/>',
            text(high + 6, y + 4, number(rate), weight),
            text(
                WAIT_RIGHT, y + 4, f"{number(wait)} ms", f'text-anchor="end" {weight}'
            ),
        ]
    return parts


def draw(rows: dict[str, Row]) -> str:
    loads = [name for name, row in rows.items() if PLANS[name].load and row.samples]
    width = 2 * PANEL_WIDTH + MARGIN
    height = HEADER + (len(loads) + 1) // 2 * PANEL_HEIGHT
    size = f'width="{width}" height="{height}"'
    legend = (
        "Each library at its fastest setting. Bars are medians, and lines span the rounds. "
        "Each panel has its own scale, from zero."
    )
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {width} {height}"',
        f' font-family="Helvetica, Arial, sans-serif" font-size="12" fill="{INK}">',
        f'<rect {size} fill="#ffffff"/>',
        text(MARGIN, 24, legend, f'fill="{FAINT_INK}"'),
    ]
    for place, name in enumerate(loads):
        x, y = MARGIN + place % 2 * PANEL_WIDTH, HEADER + place // 2 * PANEL_HEIGHT
        parts += [
            f'<g transform="translate({x} {y})">',
            *panel(name, rows[name]),
            "</g>",
        ]
    return "\n".join([*parts, "</svg>\n"])
