"""Reads a provider's count of tokens, so that each token is counted once whoever reports it."""

import re
from typing import Any

from ambit_replay.formats.tape import TIER_PATTERN, Usage
from ambit_replay.gateway.dialects.json_access import member, objects, string
from ambit_replay.gateway.routes import Route

_MAX_COUNT = 10**10
_STANDARD_TIERS = ("", "auto", "default", "on_demand", "standard", "standard_only", "unspecified")


def usage_in(route: Route, body: Any) -> Usage | None:
    """Read the usage that a response or an event reports, or None if it does not count its tokens."""
    counts = member(body, "usage") or member(body, "usageMetadata") or member(body, "x_groq", "usage")
    if not isinstance(counts, dict):
        return None
    usage = _gemini_usage(counts) if route.dialect == "gemini" else _usage(route, counts)
    # No prompt is empty: a server that says so is not counting.
    if usage is None or not usage.input:
        return None
    cost = counts.get("cost")
    is_cost = type(cost) in (int, float) and 0 <= counts["cost"] <= _MAX_COUNT
    return usage.model_copy(
        update={
            "tier": tier_in(counts) or tier_in(body),
            "billed": float(counts["cost"]) if is_cost else None,
        }
    )


def tier_in(fields: Any) -> str | None:
    """Name the service tier that a request asks for or a response reports. The standard one is None."""
    for field in ("speed", "service_tier", "serviceTier"):
        name = string(member(fields, field)).lower()
        if name not in _STANDARD_TIERS:
            return name if re.fullmatch(TIER_PATTERN, name) else "other"
    return None


def _usage(route: Route, counts: dict[str, Any]) -> Usage | None:
    inputs, outputs = ("prompt", "completion") if route.dialect == "chat" else ("input", "output")
    if route.generates and not _is_count(counts.get(f"{outputs}_tokens")):
        return None
    # Anthropic counts a compaction only among the iterations.
    steps = objects(counts.get("iterations")) or [counts]
    prompt, answer = _sum(steps, f"{inputs}_tokens"), _sum(steps, f"{outputs}_tokens")
    read = (
        _sum(steps, "cache_read_input_tokens")
        or _sum(steps, f"{inputs}_tokens_details", "cached_tokens")
        or _sum(steps, "prompt_cache_hit_tokens")
        or _sum(steps, "cached_tokens")
    )
    for_an_hour = _sum(steps, "cache_creation", "ephemeral_1h_input_tokens")
    written = (
        _sum(steps, "cache_creation_input_tokens")
        or _sum(steps, f"{inputs}_tokens_details", "cache_write_tokens")
        or for_an_hour + _sum(steps, "cache_creation", "ephemeral_5m_input_tokens")
    )
    # Anthropic counts cached tokens apart from the prompt, and so do some proxies in front of it.
    if route.dialect == "messages" or read + written > prompt:
        prompt += read + written
    # OpenAI counts reasoning as part of the answer. Others leave it out, which their total gives away.
    reasoning = _sum(steps, f"{outputs}_tokens_details", "reasoning_tokens") or _sum(
        steps, "reasoning_tokens"
    )
    if reasoning > answer:
        answer += reasoning
    return Usage(
        input=prompt,
        output=max(answer, _sum([counts], "total_tokens") - prompt),
        cache_read=read,
        cache_write=written,
        cache_write_1h=min(for_an_hour, written),
    )


def _gemini_usage(counts: dict[str, Any]) -> Usage:
    def total(*names: str) -> int:
        return sum(_sum([counts], f"{name}TokenCount") for name in names)

    prompt = total("prompt", "toolUsePrompt")
    answer = max(total("candidates", "thoughts"), total("total") - prompt)
    return Usage(input=prompt, output=answer, cache_read=total("cachedContent"))


def _sum(holders: list[dict[str, Any]], *path: str) -> int:
    return sum(filter(_is_count, (member(holder, *path) for holder in holders)))


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value <= _MAX_COUNT
