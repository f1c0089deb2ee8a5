"""Reads the report's page as a browser would."""

from html.parser import HTMLParser
from pathlib import Path


class Page(HTMLParser):
    """`text` is all that a reader sees, and `opening` is the part above the matrix."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.opening = [], "", None
        self.boxes = []  # The class and the words of each cell of the matrix.
        self._in_box = False
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, attrs))
        style = dict(attrs).get("class")
        if style == "matrix":
            self.opening = self.text
        if tag == "td" and style in ("pass", "fail", "error", "skip"):
            self.boxes.append([style, ""])
            self._in_box = True

    def handle_endtag(self, tag):
        self._in_box &= tag != "td"

    def handle_data(self, data):
        if self.lasttag not in ("style", "title") or self.opening:
            self.text += data
        if self._in_box:
            self.boxes[-1][1] += f"{data} "

    @property
    def plots(self):
        return [dict(attributes)["aria-label"] for tag, attributes in self.tags if tag == "svg"]
