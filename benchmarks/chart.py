"""Turn the output of `race.py --json` into the tables of docs/performance.md, and draw their ratios.

python chart.py RESULTS.jsonl [CHART.svg]

Where the file holds several races of a workload, the one with the median ratio is taken.
"""

import json
import statistics
import sys
from collections import defaultdict
from html import escape
from pathlib import Path

PEERS = ("onnxruntime", "openvino")
ROW, LEFT, UNIT, LONGEST = 24, 140, 150, 3.2  # pixels, but for the longest bar's ratio


def ratio(engines: dict, figure: str) -> float:
    return min(engines[peer][figure] for peer in PEERS if peer in engines) / engines["ge"][figure]


def chart(ratios: dict[str, float]) -> str:
    width, height = LEFT + UNIT * LONGEST + 50, ROW * (len(ratios) + 2)
    parts = [f'<rect width="{width}" height="{height}" fill="white"/>']
    for row, (name, value) in enumerate(sorted(ratios.items(), key=lambda item: item[1]), 1):
        length, y = UNIT * min(value, LONGEST), row * ROW + 4
        parts += [
            f'<text x="{LEFT - 8}" y="{y + 13}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{length:.0f}" height="{ROW - 7}" fill="#3b74b8"/>',
            f'<text x="{LEFT + length + 6:.0f}" y="{y + 13}">{"… " * (value > LONGEST)}{value:.2f}</text>',
        ]
    parts += [
        f'<path d="M{LEFT + UNIT} {ROW - 2}V{height - ROW + 6}" stroke="#222" stroke-dasharray="4 3"/>',
        f'<text x="{LEFT + UNIT}" y="16" text-anchor="middle">the faster of ONNX Runtime and OpenVINO</text>',
        f'<text x="{LEFT}" y="{height - 6}">times as fast</text>',
    ]
    size = f'width="{width:.0f}" height="{height}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([head, *parts, "</svg>\n"])


def main() -> None:
    races = defaultdict(list)
    for row in map(json.loads, Path(sys.argv[1]).read_text().splitlines()):
        races[row["workload"]].append(row["engines"])
    for each in races.values():
        each.sort(key=lambda engines: ratio(engines, "ms"))
    results = {name: each[(len(each) - 1) // 2] for name, each in races.items()}

    def cells(engines: dict, figure: str, form: str) -> str:
        return " | ".join(format(engines[x][figure], form) if x in engines else "failed" for x in ("ge", *PEERS))

    for name, engines in results.items():
        least, most = (ratio(races[name][end], "ms") for end in (0, -1))
        spread = f" ({least:.2f} to {most:.2f})" * (len(races[name]) > 1)
        rest = f"{ratio(engines, 'ms'):.2f}{spread} | {engines['ge']['error']:.0e} | {engines['ge']['compile_s']:.1f}"
        print(f"| {name} | {cells(engines, 'ms', '.3g')} | {rest} |")
    print()
    for name, engines in results.items():
        print(f"| {name} | {cells(engines, 'peak_mb', '.0f')} | {cells(engines, 'first_answer_s', '.2g')} |")
    for figure in ("ms", "peak_mb", "first_answer_s"):
        mean = statistics.geometric_mean(ratio(engines, figure) for engines in results.values())
        print(f"{figure}: the better peer takes {mean:.2f} times ours")
    if len(sys.argv) > 2:
        Path(sys.argv[2]).write_text(chart({name: ratio(engines, "ms") for name, engines in results.items()}))


if __name__ == "__main__":
    main()
