"""docs/rejections.md is looked up by the product's words, so it must follow them."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/rejections.md").read_text()


def texts_of_the_product():
    for path in (ROOT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value
    for path in (ROOT / "src").rglob("*.html"):
        yield path.read_text()


def test_the_words_that_it_quotes_are_the_products():
    product = "\n".join(texts_of_the_product())
    quoted = re.findall("“(.+?)”", PAGE, re.DOTALL)
    assert quoted
    assert [words for words in quoted if " ".join(words.split()) not in product] == []


def test_it_has_advice_for_each_rule_that_stops_a_run():
    reference = (ROOT / "docs/data.md").read_text()
    stopping = reference.split("**Stops the run**")[1].split("**Worth a look**")[0]
    rule = r"\| `([a-z-]+)` \|"
    advised = re.findall(rule, PAGE.split("## Stopped by validation")[1])
    assert advised
    assert sorted(advised) == sorted(re.findall(rule, stopping))
