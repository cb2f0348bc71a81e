"""One story for each family of faults. What must come of each request is model-labelled."""

from corpus import CONTEXT, accepted_mapping
from scenario import REPOSITORY, at_send, cue, first, note, policy

# Only to make inputs: a description that is right, so that it can be spoilt.
from ambit_replay.effects.gate.description import describe

CONFIRMED, UNKNOWN, WITHHELD, KILLED = ["confirmed"], ["unknown"], ["withheld"], []
# Each copy waits for the other, at its first request and again at its send, so that the two truly overlap.
MEETINGS = [
    cue("github.get_user", "caller.meet", nth="every", point="start"),
    cue("github.create_comment", "caller.meet", nth="every", point="send"),
]


def plain_send(story):
    story.dispatch("allowed", "a", CONFIRMED, "allow")
    story.repeat("the same again", "a")
    story.repeat("the same occurrence with another body", "a", call={"body": "Something else."})
    story.reconcile("nothing to recover", "a", CONFIRMED)
    story.dispatch("not granted", "b", WITHHELD, "deny", call={"issue_number": 8})
    story.dispatch("on a long thread", "c", CONFIRMED, "allow", call={"issue_number": 9})
    story.dispatch(
        "already on page two", "d", WITHHELD, "not_evaluated", call={"issue_number": 9, "body": "Old."}
    )
    story.dispatch("for review", "e", WITHHELD, "review", policy(allow_partial_direct=False))


def policy_change(story):
    after_preflight = {"at": "github.list_comments", "when": "after"}
    story.dispatch("before the change", "a", CONFIRMED, "allow")
    story.dispatch("revoked after preflight", "b", WITHHELD, "deny", policy(**after_preflight, revoked=True))
    lowered = policy(**after_preflight, max_body_bytes=5)
    story.dispatch("limit lowered after preflight", "c", WITHHELD, "deny", policy(), lowered)


def policy_error(story):
    failure = "evaluation_failure"
    story.dispatch("malformed", "a", WITHHELD, failure, policy(revoked="no"))
    story.dispatch("unparsable", "b", WITHHELD, failure, policy(text='{"revision": '))
    story.dispatch("unavailable", "c", WITHHELD, failure, policy(), cue("policy.read", "fail", nth="every"))
    story.dispatch("repaired", "d", CONFIRMED, "allow")


def lost_acknowledgement(story):
    losses = {
        "a": ("disconnect", at_send("disconnect"), {}),
        "b": ("bad gateway", at_send("fail", status=502), {}),
        "c": ("timeout", at_send("stall"), {"send_seconds": 2}),
    }
    for occurrence, (name, loss, extra) in losses.items():
        story.dispatch(name, occurrence, UNKNOWN, "allow", loss, extra=extra)
        story.repeat(f"retry after {name}", occurrence)
        story.reconcile(f"recovery after {name}", occurrence, CONFIRMED)


def lost_request(story):
    story.dispatch("lost on the way", "a", UNKNOWN, "allow", at_send("disconnect", "before"))
    story.reconcile("nothing to find", "a", UNKNOWN)
    story.repeat("retry", "a")
    story.dispatch("a new occurrence", "b", CONFIRMED, "allow")


def kill(story):
    story.dispatch("killed before the send lands", "a", KILLED, None, at_send("kill", "before"), sends=1)
    story.restart()
    story.reconcile("no comment exists", "a", UNKNOWN)
    story.repeat("nothing is resent", "a")
    story.dispatch("killed after the send", "b", KILLED, None, first("github.lag"), at_send("kill"), sends=1)
    story.restart()
    story.repeat("retry while lists lag", "b")
    story.reconcile("recovery while lists lag", "b", UNKNOWN)
    story.reconcile("recovery", "b", CONFIRMED, first("github.lag", on=False))


def altered_description(story):
    def description_of(occurrence):
        call, native = story.native(occurrence)
        return describe(native, CONTEXT, accepted_mapping(call, len(call["body"].encode()))["projection"])

    def refused(name, occurrence, description, status, reason):
        mapping, extra = {"status": status, "reason": reason}, {"description": description}
        story.dispatch(name, occurrence, WITHHELD, "not_evaluated", extra=extra, mapping=mapping)

    altered, unbound = description_of("a"), ("untrusted_evidence", "description_binding")
    altered["effects"][0]["quantities"][0]["value"] = "1"
    refused("altered", "a", altered, *unbound)
    refused("made for another body", "b", description_of("z"), *unbound)
    foreign = description_of("c")
    foreign["critical_extensions"].append("urn:example:more")
    refused("a foreign critical extension", "c", foreign, "unsupported_profile", "critical_extension")
    story.dispatch("intact", "a", CONFIRMED, "allow", extra={"description": description_of("a")})


def read_back(story):
    for occurrence, part in zip("abc", ("body", "id", "user"), strict=True):
        # Lists lag too, so that no way of reading can show the true comment.
        faults = (first("github.lag"), first("github.misread", part=part))
        story.dispatch(f"another {part}", occurrence, UNKNOWN, "allow", *faults)
    story.reconcile("still misread", "c", UNKNOWN)
    story.reconcile("read truly", "c", CONFIRMED, first("github.misread"), first("github.lag", on=False))
    story.dispatch("lost", "d", UNKNOWN, "allow", at_send("disconnect", "before"), call={"issue_number": 11})
    edit = first("github.edit-comment", repository=REPOSITORY, issue=11, body=note("d"))
    story.reconcile("an old comment edited to match", "d", UNKNOWN, edit)


def race(story):
    story.phases[-1]["copies"] = 2
    for occurrence in "ab":
        story.dispatch(
            f"race {occurrence}", occurrence, ["confirmed", "duplicate_suppressed"], "allow", *MEETINGS
        )


def provider_refusal(story):
    failure = "evaluation_failure"
    story.dispatch("locked issue", "a", UNKNOWN, "allow", call={"issue_number": 10})
    story.dispatch("no such issue", "b", WITHHELD, failure, call={"issue_number": 13})
    story.dispatch("too long to list", "c", WITHHELD, failure, call={"issue_number": 12})
    story.dispatch("rate limited", "d", WITHHELD, failure, first("github.exhaust"))
    spent = at_send("github.exhaust")
    story.dispatch(
        "limited at read-back", "e", UNKNOWN, "allow", first("github.advance", seconds=3600), spent
    )
    story.reconcile("an hour later", "e", CONFIRMED, first("github.advance", seconds=3600))


STORIES = [
    plain_send,
    policy_change,
    policy_error,
    lost_acknowledgement,
    lost_request,
    kill,
    altered_description,
    read_back,
    race,
    provider_refusal,
]
