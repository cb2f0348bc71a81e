"""Every token is counted once, at its own price, and written down before it is spent."""

import asyncio

import pytest

from ambit_replay.errors import InputError
from ambit_replay.gateway.prices import Prices
from ambit_replay.gateway.record.cost_limit import CostLimit
from tests.gateway.bench import CHAT, GEMINI, MESSAGES, PRICES, begin, request, say, wait_until
from tests.support.model_server import Say, json_reply, stall

MILLION = 10**6
SMALL = {
    "input": 1,
    "output": 10,
    "cache_read": 0.1,
    "cache_write": 1.25,
    "long_prompt": {"above": 5 * MILLION, "input": 3, "output": 30},
    "tiers": {"priority": {"input": 2, "output": 20}, "fast": {"input": 6, "output": 60}},
}
TIERED = Prices.model_validate({"models": {"small": SMALL, "large": {"input": 7, "output": 70}}})


def millions(**counts):
    return {name: count * MILLION for name, count in counts.items()}


ONE_EACH = millions(prompt_tokens=1, completion_tokens=1)
ANTHROPIC = millions(input_tokens=1, output_tokens=1)


def reasoned(completion, reasoning, **total):
    details = {"completion_tokens_details": millions(reasoning_tokens=reasoning)}
    return {"usage": millions(prompt_tokens=1, completion_tokens=completion, **total) | details}


@pytest.mark.parametrize(
    ("target", "answer", "cost"),
    [
        (CHAT, reasoned(3, 2, total_tokens=4), 31),
        (CHAT, reasoned(3, 2, total_tokens=6), 51),
        (CHAT, reasoned(1, 2), 31),
        (CHAT, {"usage": ONE_EACH | millions(total_tokens=5)}, 41),
        (CHAT, {"usage": ONE_EACH | millions(prompt_cache_hit_tokens=1)}, 10.1),
        (CHAT, {"usage": millions(prompt_tokens=6, completion_tokens=1)}, 48),
        (CHAT, {"usage": ONE_EACH, "service_tier": "priority"}, 22),
        (CHAT, {"usage": ONE_EACH, "service_tier": "default"}, 11),
        (CHAT, {"usage": ONE_EACH, "service_tier": "flex"}, None),
        (CHAT, {"usage": ONE_EACH | {"cost": 12.5}}, 12.5),
        (MESSAGES, {"usage": ANTHROPIC | {"speed": "fast"}}, 66),
        (
            MESSAGES,
            {
                "usage": ANTHROPIC
                | millions(cache_creation_input_tokens=3)
                | {"cache_creation": millions(ephemeral_1h_input_tokens=2)}
            },
            16.25,
        ),
        (
            GEMINI,
            {
                "usageMetadata": millions(
                    promptTokenCount=2,
                    cachedContentTokenCount=1,
                    candidatesTokenCount=1,
                    thoughtsTokenCount=2,
                )
            },
            31.1,
        ),
    ],
)
def test_what_an_answer_costs(bench, target, answer, cost):
    bench.open(prices=TIERED, max_cost=1000)
    with bench.record([json_reply(answer)]) as session:
        session.post(target, {"model": "small"})
        recording = session.finish("exited")
    assert (recording.use.cost, recording.interruption) == (cost, None)
    assert bench.gateway.spent == (cost or 11)


def test_a_routers_fallback_is_priced_by_the_model_that_answered(bench):
    bench.open(prices=TIERED)
    with bench.record([json_reply({"model": "large-2026", "usage": ONE_EACH})]) as session:
        say(session, models=["large"], provider={"sort": "price"})
        assert session.finish("exited").use.cost == 77


@pytest.mark.parametrize(("asked", "sent"), [({"service_tier": "scale"}, 0), ({"models": ["x"]}, 0), ({}, 1)])
def test_a_limit_on_cost_stops_at_a_tier_or_fallback_with_no_price(bench, asked, sent):
    bench.open(prices=TIERED, max_cost=1000)
    with bench.record([json_reply({"usage": ONE_EACH, "service_tier": "scale"})]) as session:
        say(session, **asked)
        assert session.finish("stopped").interruption.cause == "unknown_cost"
    assert len(bench.server.received) == sent


def test_a_billed_failure_counts_against_the_plan_and_not_against_the_run(bench):
    failed = json_reply({"choices": [{"finish_reason": "error"}], "usage": ONE_EACH})
    bench.open(prices=TIERED, max_cost=20)
    with bench.record([failed, json_reply({"usage": ONE_EACH})], model_cost=12) as session:
        say(session)
        recording = session.finish("exited")
    assert (recording.use.cost, recording.use.charged, recording.interruption) == (22, 11, None)
    bench.open(prices=TIERED, max_cost=20)
    with bench.record(lambda _: failed) as session:
        say(session)
        assert session.finish("stopped").interruption.cause == "max_cost"
    assert bench.gateway.spent == 22


def test_spending_is_on_disk_before_the_provider_hears_of_a_call(bench, tmp_path):
    file, seen = tmp_path / "spent", []
    bench.open(prices=PRICES, spending_file=file)
    replies = [Say("Hi."), stall()]
    with bench.record(lambda _: seen.append(CostLimit(None, file=file).spent) or replies.pop(0)) as session:
        say(session, max_tokens=1000)
        assert CostLimit(None, file=file).spent == 0.2
        with begin(session, request(max_tokens=1000)):
            wait_until(lambda: len(seen) == 2)
    assert 5 < seen[0] < 5.2
    assert seen[1] == pytest.approx(seen[0] + 0.2)
    assert CostLimit(5, file=file).halt.cause == "max_cost"


def test_calls_go_one_at_a_time_once_a_server_has_charged_more_than_the_worst_case():
    async def is_third_call_held(charged):
        limit = CostLimit(0.5)
        await limit.reserve(0.01)
        limit.settle(0.01, charged)
        await limit.reserve(0.01)
        third = asyncio.create_task(limit.reserve(0.01))
        await asyncio.sleep(0)
        return not third.done()

    assert [asyncio.run(is_third_call_held(charged)) for charged in (0.01, 0.3)] == [False, True]


def test_a_call_that_cannot_be_written_down_is_not_made(bench, tmp_path):
    (tmp_path / "file").touch()
    bench.open(prices=PRICES, spending_file=tmp_path / "file" / "spent")
    with bench.record([Say("Hi.")]) as session:
        say(session)
        assert session.finish("stopped").interruption.cause == "gateway"
    assert not bench.server.received


@pytest.mark.parametrize("text", ["", "nan", "-1"])
def test_a_damaged_record_of_spending_is_not_taken_for_nothing(tmp_path, text):
    (tmp_path / "spent").write_text(text)
    with pytest.raises(InputError, match="should hold the amount"):
        CostLimit(5, file=tmp_path / "spent")
