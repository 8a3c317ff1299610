"""Prints a crate's public API, from the pages that `cargo doc` wrote to the folder given."""

import html
import re
import sys
from pathlib import Path


def text(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup)).split())


for file in sorted(Path(sys.argv[1]).glob("*.*.html")):
    # Blanket implementations come from other crates.
    page = file.read_text("utf-8").partition('id="blanket-implementations"')[0]
    declaration = text(re.search(r'<pre class="rust item-decl">(.*?)</pre>', page, re.DOTALL)[1])
    # Only these may gain fields or variants. Any other item has to stay as it is.
    may_grow = "#[non_exhaustive]" in declaration or "private fields" in declaration
    print(file.stem if may_grow else declaration)
    for member in re.findall(
        r'class="code-header">(.*?)</h|<span id="structfield[^>]*>(.*?)</code>', page, re.DOTALL
    ):
        print(f"{file.stem}: {text(''.join(member)).removeprefix('§')}")
