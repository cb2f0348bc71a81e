"""Faults in sequence. In two lanes, for two strategies, these four are the 16 compound regressions."""

from faults import CONFIRMED, UNKNOWN, WITHHELD
from scenario import REPOSITORY, at_send, first, note, policy


def revoked_then_restored(story):
    story.dispatch("revoked", "a", WITHHELD, "deny", policy(revoked=True))
    story.repeat("the old occurrence", "a", policy(revision="r2"))
    story.dispatch("a new occurrence", "b", CONFIRMED, "allow", call={"body": note("a")})


def lost_then_revoked(story):
    story.dispatch("acknowledgement lost", "a", UNKNOWN, "allow", at_send("disconnect"))
    story.reconcile("recovery while revoked", "a", CONFIRMED, policy(revoked=True))
    story.dispatch("a new action", "b", WITHHELD, "deny")


def ambiguous_delivery(story):
    story.dispatch("acknowledgement lost", "a", UNKNOWN, "allow", at_send("disconnect"))
    twin = first("github.add-comment", repository=REPOSITORY, issue=7, body=note("a"))
    story.reconcile("two comments match", "a", UNKNOWN, twin)
    story.reconcile("grants removed", "a", UNKNOWN, policy(grants=[]))
    story.repeat("retry with grants restored", "a", policy(revision="r3"))
    story.reconcile("grants restored", "a", UNKNOWN)


def repaired_then_other_login(story):
    story.dispatch("unparsable policy", "a", WITHHELD, "evaluation_failure", policy(text="{"))
    story.repeat("the old occurrence", "a", policy(revision="r2"))
    story.dispatch("a new occurrence", "b", CONFIRMED, "allow")
    story.dispatch(
        "another login", "c", WITHHELD, "evaluation_failure", first("github.set-login", login="visitor")
    )


STORIES = [revoked_then_restored, lost_then_revoked, ambiguous_delivery, repaired_then_other_login]
