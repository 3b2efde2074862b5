"""What the manual's pictures are drawn with. They follow the reader's light or dark theme."""

from collections.abc import Iterable
from html import escape

from common import MIB

PAPER, INK, SOFT, RULE = "#ffffff", "#1a1d23", "#545b68", "#d9dde3"
DARK_STYLE = (
    "@media (prefers-color-scheme: dark) { .paper { fill: #14161a; stroke: #363b45 } "
    ".ink { fill: #eceef2 } .soft { fill: #a9b0bc } .rule { stroke: #363b45 } }"
)
WIDTH, MARGIN, BARS_TOP, ROW, BAR = 760, 16, 68, 27, 20
LETTER_WIDTH = 6.8  # generous, whatever the reader's font


def text(x: float, y: float, content: str, size: int = 12, soft: bool = False, anchor: str = "") -> str:
    style = f'class="soft" fill="{SOFT}"' if soft else f'class="ink" fill="{INK}"'
    style += f' text-anchor="{anchor}"' if anchor else ""
    return f'<text x="{x:.0f}" y="{y:.0f}" font-size="{size}" {style}>{escape(content)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def rule(x1: float, y1: float, x2: float, y2: float) -> str:
    return f'<path class="rule" d="M{x1:.1f},{y1:.1f}L{x2:.1f},{y2:.1f}" stroke="{RULE}"/>'


def legend(colours: dict[str, str]) -> list[str]:
    marks, x = [], float(MARGIN)
    for name, colour in colours.items():
        marks += [box(x, 43, 11, 11, colour), text(x + 15, 53, name)]
        x += 32 + LETTER_WIDTH * len(name)
    return marks


def stack(x: float, y: int, widths: Iterable[float], colours: dict[str, str]) -> list[str]:
    marks = []
    for width, colour in zip(widths, colours.values(), strict=True):
        marks += [box(x, y, width, BAR, colour)] if width > 0 else []
        x += width
    return marks


def picture(title: str, marks: list[str], bottom: int, notes: list[str]) -> str:
    """The whole file: `marks` end at `bottom`, and the notes follow."""
    height = bottom + 8 + 17 * len(notes)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        f'viewBox="0 0 {WIDTH} {height}" font-family="Helvetica, Arial, sans-serif" role="img">',
        f"<title>{escape(title)}</title><style>{DARK_STYLE}</style>",
        f'<rect class="paper" x="0.5" y="0.5" width="{WIDTH - 1}" height="{height - 1}" rx="6" '
        f'fill="{PAPER}" stroke="{RULE}"/>',
        text(MARGIN, 28, title, 15),
        *marks,
        *(text(MARGIN, bottom + 13 + 17 * row, note, soft=True) for row, note in enumerate(notes)),
        "</svg>\n",
    ]
    return "\n".join(lines)


def stacked_bars(title: str, colours: dict[str, str], bars: dict[str, list[int]], note: str) -> str:
    """Each bar has its bytes of each colour, and ends with their sum."""
    left = MARGIN + 14 + LETTER_WIDTH * max(map(len, bars))
    scale = (WIDTH - left - 90) / max(map(sum, bars.values()))
    marks, y = legend(colours), BARS_TOP
    for name, sizes in bars.items():
        marks += [text(MARGIN, y + 15, name, 13), *stack(left, y, (size * scale for size in sizes), colours)]
        marks += [text(left + sum(sizes) * scale + 6, y + 15, f"{sum(sizes) / MIB:,.0f} MiB", 13)]
        y += ROW
    return picture(title, marks, y, [note])
