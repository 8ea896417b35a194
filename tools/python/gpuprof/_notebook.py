"""Results to look at, which a notebook shows inline."""

from __future__ import annotations

import html
import os
import tempfile
from pathlib import Path

from ._command import Traces, execute, run, warn

# In a frame that is filled from `srcdoc`, a link to "#x" would load the notebook's own address.
FOLLOW_LINKS = """<script>
document.addEventListener("click", (event) => {
  const link = event.target.closest('a[href^="#"]');
  if (!link) return;
  event.preventDefault();
  location.hash = link.getAttribute("href");
});
</script>"""


class Summary(str):
    """Text that a notebook or a prompt shows as `print` would."""

    def __repr__(self) -> str:
        return self.rstrip("\n")


class Page:
    """The self-contained HTML page of a run."""

    def __init__(self, text: str, height: int = 700) -> None:
        self.html = text
        self.height = height

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_text(self.html, encoding="utf-8")

    def __repr__(self) -> str:
        return "<gpuprof.Page: show it in a notebook, or call save(path)>"

    def _repr_html_(self) -> str:
        # The sandbox keeps the page's styles and scripts apart from the notebook's.
        return (
            '<div><iframe title="gpuprof" sandbox="allow-scripts" '
            f'style="width: 100%; height: {int(self.height)}px; border: 0" '
            f'srcdoc="{html.escape(self.html + FOLLOW_LINKS)}"></iframe></div>'
        )


def summary(traces: Traces, **options: object) -> Summary:
    """What `gpuprof summary` prints."""
    return Summary(run("summary", traces, **options))


def page(traces: Traces, *, height: int = 700, **options: object) -> Page:
    """The page of `gpuprof convert --merge --format html`, `height` pixels high in a notebook."""
    with tempfile.TemporaryDirectory(prefix="gpuprof-") as folder:
        _, said = execute("convert", traces, format="html", merge=True, output=folder, **options)
        for message in said:
            if not message.endswith(folder):  # Where the file was written is of no use.
                warn(message)
        return Page(Path(folder, "all_report.html").read_text(encoding="utf-8"), height)
