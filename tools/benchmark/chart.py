"""Draw the four jobs' times, as multiples of zmr's, for docs/performance.md."""

ROW, LEFT, WIDTH = 17, 190, 440
FONT = 'font-family="sans-serif" font-size="12"'


def _bar(system, ratio, longest, y):
    length, colour = WIDTH * ratio / longest, "#1f66c1" if system == "zmr" else "#aab2bd"
    return (
        f'<text x="{LEFT - 8}" y="{y + 12}" text-anchor="end">{system}</text>'
        f'<rect x="{LEFT}" y="{y + 1}" width="{length:.0f}" height="13" fill="{colour}"/>'
        f'<text x="{LEFT + length + 6:.0f}" y="{y + 12}">{ratio:.2f}</text>'
    )


def draw(rows, systems, path):
    """`rows` maps each job to each system's seconds."""
    longest = max(seconds / row["zmr"] for row in rows.values() for seconds in row.values())
    parts, y = [], 10
    for job, row in rows.items():
        parts.append(f'<text x="8" y="{y + 12}" font-weight="600">{job}</text>')
        for system in systems:
            parts.append(_bar(system, row[system] / row["zmr"], longest, y))
            y += ROW
        y += ROW // 2
    size = f'width="{LEFT + WIDTH + 60}" height="{y}"'
    with open(path, "w") as file:
        print(f'<svg xmlns="http://www.w3.org/2000/svg" {size} {FONT}>', file=file)
        print(f'<rect {size} fill="#fff"/>', *parts, "</svg>", sep="\n", file=file)
