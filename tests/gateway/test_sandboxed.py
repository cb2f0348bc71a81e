from tests.support.jobs import make_job, python
from tests.support.model_server import KEY, Say

GREEDY = """
    import json, os, time, urllib.request
    print(os.environ, flush=True)
    for _ in range(3):
        body = {"model": "small", "messages": [{"role": "user", "content": f"It is {time.time()}."}]}
        url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        try:
            answer = json.load(urllib.request.urlopen(url, json.dumps(body).encode()))
        except OSError:
            time.sleep(600)
        print(answer["choices"][0]["message"]["content"], flush=True)
"""


def test_a_sandboxed_candidate_is_recorded_stopped_and_replayed(bench, sandbox, tools):
    def run(session):
        job = make_job(
            tools, python(GREEDY), variables=session.variables, ports=session.ports, stop=bench.stop
        )
        outcome = sandbox.run(job)
        assert (outcome.ending, outcome.stdout.kept.splitlines()[1:]) == ("stopped", [b"One.", b"Two."])
        assert KEY.encode() not in outcome.stdout.kept
        return session.finish(outcome)

    with bench.record([Say("One."), Say("Two.")], model_calls=2) as session:
        recording = run(session)
    with bench.replay(recording.tape, model_calls=2) as session:
        playback = run(session)
    assert playback.interruption.cause == recording.interruption.cause == "model_calls"
    assert (playback.report.match, playback.report.inexact_calls) == ("inexact", 3)
