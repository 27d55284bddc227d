"""One HTML page about a model, which needs no other file and no network."""

from __future__ import annotations

import base64
import hashlib
import html
import json
import re
from collections.abc import Sequence
from importlib import resources

from gecore.inspection.compilation import Arrays, Gear
from gecore.inspection.profile import Profile
from gecore.inspection.report.facts import facts_of
from gecore.runtime.model import Model

_SCRIPTS = ("common.js", "graphs.js", "charts.js", "tables.js", "page.js")


def page(
    title: str, model: Model, feeds: Arrays, gear: Gear | None, profile: Profile | None, notes: Sequence[str]
) -> str:
    """Text from the model reaches the page only as JSON, which its script shows only as text."""
    facts = facts_of(model, feeds, gear, profile) | {"title": title, "notes": list(notes)}
    script = "\n".join(map(_read, _SCRIPTS))
    parts = {
        "title": html.escape(title),
        "style": _read("page.css"),
        "script": script,
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "facts": re.sub("[<>&]", lambda found: f"\\u{ord(found[0]):04x}", json.dumps(facts, separators=(",", ":"))),
    }
    return re.sub(r"\$\{(\w+)\}", lambda found: parts[found[1]], _read("page.html"))


def _read(name: str) -> str:
    return resources.files(__name__).joinpath(name).read_text("utf-8")
