"""The pages on environments and conversations, and the shop example, run as they are written."""

import re
import shutil

import pytest
from doc_blocks import ROOT, blocks
from mock_llm import MockLLM


@pytest.fixture
def shop(sandbox):
    shutil.copytree(ROOT / "examples" / "shop", sandbox.path / "examples" / "shop")
    return sandbox


@pytest.mark.parametrize("page", ["environments.md", "conversations.md"])
def test_page(sandbox, page):
    sandbox.write(*blocks(page)[0])
    assert (sandbox.run().code, sandbox.statuses()) == (0, ["passed"])


def test_the_shop_example_prints_what_its_page_shows(shop, workers):
    page = (ROOT / "docs" / "conversations.md").read_text(encoding="utf-8")
    command, shown = re.search(r"\$ pytest (.*)\n((?s:.*?))```", page).groups()
    outcome = shop.pytest(*command.split(), *workers)
    assert (outcome.code, shop.statuses().count("passed")) == (0, 9)
    assert [line for line in shown.splitlines() if line != "..." and line not in outcome.text] == []


def test_the_shop_example_against_a_server(shop):
    with MockLLM() as server:
        shop.env |= {"SHOP_BASE_URL": f"{server.url}/v1", "no_proxy": "127.0.0.1"}
        text = shop.run().text
    metrics = shop.artifact()["evals"][0]["metrics"]
    assert (metrics["conversations_at_max_turns"], metrics["user_input_tokens"]) == (10, 6000)
    assert "10 conversations" in text
