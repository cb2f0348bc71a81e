"""What a session serves, refuses and tapes, asked over its socket."""

import io
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
import zstandard

from ambit_replay.errors import MachineError
from ambit_replay.formats.mirrors import MAX_PATHS, MirrorTape
from ambit_replay.gateway.mirrors import conda, session
from ambit_replay.gateway.mirrors.routes import PYPI_JSON
from ambit_replay.sandbox.base import Job
from tests.environments.helpers import serving
from tests.mirrors.upstream import LOGIN
from tests.support.results import snapshot

PAGE = "/pypi/simple/library/"
OLD, NEW = (f"/pypi/files/library/library-{version}-py3-none-any.whl" for version in ("1.0", "2.0"))
CHANNEL = "/conda/conda-forge/linux-64"
RELEASE = "http://mirror.invalid/debian/dists/bookworm/Release"
DEB = "http://mirror.invalid/debian/pool/main/b/bookworm/bookworm_1.0%2ba%7eb_all.deb"


def edit_page(upstream, edit):
    path = upstream.folder / "simple/library/page"
    page = json.loads(path.read_text())
    edit(page)
    path.write_text(json.dumps(page))


def test_a_later_release_is_not_listed_and_cannot_be_fetched(mirrors, upstream):
    edit_page(upstream, lambda page: [file.update({"core-metadata": True}) for file in page["files"]])
    for path in list((upstream.folder / "simple/library").glob("*.whl")):
        path.with_name(f"{path.name}.metadata").write_text("Name: library")
    upstream.index.add_wheel("newcomer", "1.0", {}, year=2026)
    with mirrors() as client:
        for accept in ("text/html", PYPI_JSON):
            page = client.ask("/pypi/simple/Library", Accept=accept)[1]
            assert b"library-1.0" in page
            assert b"2.0" not in page
        assert [client.status(path) for path in (OLD, f"{OLD}.metadata")] == [200, 200]
        assert [client.status(path) for path in (NEW, f"{NEW}.metadata")] == [404, 404]
        assert client.ask("/pypi/simple/newcomer/") == client.ask("/pypi/simple/unknown/")
    assert not any("2.0" in path for path, _ in upstream.asked)


def test_a_file_with_no_date_is_later_and_a_reason_for_yanking_is_not_shown(mirrors, upstream):
    def edit(page):
        page["files"][0]["yanked"] = "Fixed in the next release"
        del page["files"][1]["upload-time"]

    edit_page(upstream, edit)
    with mirrors() as client:
        (file,) = json.loads(client.ask(PAGE, Accept=PYPI_JSON)[1])["files"]
        assert (file["yanked"], client.status(NEW)) == (True, 404)


def write_html_page(upstream, old="", new=""):
    links = (f'<a href="{path[20:]}" {more}>{path[20:]}</a>' for path, more in ((OLD, old), (NEW, new)))
    (upstream.folder / "simple/library/page").write_text("".join(links))


@pytest.mark.parametrize("form", ["html", "json"])
def test_an_index_with_no_dates_is_unfiltered_which_a_core_case_refuses(mirrors, upstream, form):
    edit_page(upstream, lambda page: [file.pop("upload-time") for file in page["files"]])
    if form == "html":
        write_html_page(upstream)
    tape = None
    for _ in ("recorded", "replayed"):
        with mirrors(tape=tape) as client:
            assert (client.status(PAGE), client.status(NEW)) == (200, 200)
            tape = client.finish()
        assert tape.unfiltered == ("pypi",)
    with mirrors(mirrors=("pypi",), case_class="core") as client:
        assert client.status(NEW) == 503
        with pytest.raises(MachineError, match="Core case cannot use the pypi mirror"):
            client.finish()


def test_the_dates_of_a_page_in_html_hold_the_cutoff(mirrors, upstream):
    write_html_page(upstream, *(f'data-upload-time="{year}-06-01T00:00:00Z"' for year in (2024, 2026)))
    with mirrors() as client:
        assert (client.status(OLD), client.status(NEW), client.finish().unfiltered) == (200, 404, ())


def test_a_page_that_lists_no_release_is_the_infrastructures_fault(mirrors, upstream):
    (upstream.folder / "simple/library/page").write_text('<a href="/login">Log in</a>')
    with mirrors() as client:
        assert client.status(PAGE) == 503
        with pytest.raises(MachineError, match="no list of a project's files"):
            client.finish()


def test_the_links_of_a_page_start_where_it_was_redirected_to(mirrors, upstream):
    (upstream.folder / "simple/library").rename(upstream.folder / "moved")
    upstream.answers["/simple/library/"] = (302, {"Location": "/moved/"})
    with mirrors() as client:
        assert client.status(OLD) == 200


@pytest.mark.parametrize("target", [RELEASE, "/conda/conda-forge/noarch/repodata.json"])
def test_an_upstream_without_its_main_list_is_the_infrastructures_fault(mirrors, upstream, target):
    upstream.answers["*"] = (404, {})
    with mirrors() as client:
        assert client.status(RELEASE.replace("bookworm", "another")) == 404
        assert client.status(target) == 503
        with pytest.raises(MachineError, match="has no list of packages"):
            client.finish()


def test_a_403_is_a_missing_file_only_while_the_upstream_still_answers(mirrors, upstream):
    upstream.answers["/simple/unknown/"] = (403, {})
    with mirrors() as client:
        assert (client.status(PAGE), client.status("/pypi/simple/unknown/")) == (200, 404)
        upstream.answers["*"] = (403, {})
        assert client.status("/pypi/simple/another/") == 503
        with pytest.raises(MachineError, match="answered 403"):
            client.finish()


def test_the_tapes_of_an_oracles_tries_can_be_read_back_together():
    joined = None
    for attempt in "abc":
        joined = MirrorTape(not_found=[f"pypi/{attempt}{each}" for each in range(MAX_PATHS)]).joined(joined)
    assert "pypi/c0" in MirrorTape.from_bytes(joined.to_bytes(), "The tape").not_found


@pytest.mark.parametrize("packed", [False, True])
def test_a_later_conda_package_is_not_listed_and_cannot_be_fetched(mirrors, upstream, packed):
    upstream.channel.add("undated", "1.0", {}, index={"timestamp": None})
    upstream.channel.add("published-late", "1.0", {}, index={"indexed_timestamp": 1_900_000_000_000})
    upstream.channel.add("other", "1.0", {}, index={"url": upstream.address})
    path = upstream.folder / "conda-forge/linux-64/repodata.json"
    extra = {"info": {"base_url": upstream.address}, "removed": ["library-3.0-0.conda"]}
    path.write_text(json.dumps(json.loads(path.read_text()) | extra, indent=1))
    if packed:
        path.with_suffix(".json.zst").write_bytes(zstandard.compress(path.read_bytes()))
        path.unlink()
    with mirrors() as client:
        text = client.ask(f"{CHANNEL}/repodata.json")[1]
        assert zstandard.decompress(client.ask(f"{CHANNEL}/repodata.json.zst")[1], 10**6) == text
        listed = json.loads(text)
        assert [*listed["packages"], *listed["packages.conda"]] == [
            "library-1.0-0.tar.bz2",
            "other-1.0-0.conda",
        ]
        assert not any(word.encode() in text for word in (upstream.host, "3.0"))
        names = (
            "library-1.0-0.tar.bz2",
            "library-2.0-0.tar.bz2",
            "undated-1.0-0.conda",
            "current_repodata.json",
        )
        assert [client.status(f"{CHANNEL}/{name}") for name in names] == [200, 404, 404, 404]


@pytest.mark.parametrize("piece", [1, 2, 7, 1000])
def test_repodata_is_filtered_alike_wherever_its_pieces_end(monkeypatch, piece):
    monkeypatch.setattr(conda, "_READ_CHARACTERS", piece)
    monkeypatch.setattr(conda, "MAX_VALUE_CHARACTERS", piece + 200)
    early, late = {"timestamp": 1_600_000_000, "about": '}"é'}, {"timestamp": 1_900_000_000_000}
    whole = {"repodata_version": 12345, "packages": {}, "packages.conda": {"a": early, "b": late, "c": early}}
    whole = {"signatures": {"inner": dict.fromkeys(map(str, range(200)), early)}, **whole}
    text, cutoff = json.dumps(whole, indent=2), datetime(2025, 1, 1, tzinfo=UTC)
    filtered = json.loads("".join(conda.filter_repodata(io.StringIO(text), "noarch", cutoff)))
    assert (filtered["packages"], filtered["packages.conda"]) == ({}, {"a": early, "c": early})
    with pytest.raises(ValueError, match="ends early"):
        list(conda.filter_repodata(io.StringIO(text[:-9]), "noarch", cutoff))


@pytest.mark.parametrize(
    ("method", "target", "body"),
    [
        ("POST", PAGE, b"data"),
        ("PUT", OLD, b"data"),
        ("GET", PAGE, b"data"),
        ("GET", f"{PAGE}?data", None),
        ("GET", "/pypi/files/library/../../../debian/dists/bookworm/Release", None),
        ("GET", "/pypi/files/library/%2e%2e%2fpage", None),
        ("GET", "/pypi/simple/", None),
        ("GET", "/conda/another-channel/linux-64/repodata.json", None),
        ("GET", "http://mirror.invalid/debian/pool/../../simple/library/a.deb", None),
        ("GET", "http://mirror.invalid/debian/pool/main/data.txt", None),
        ("GET", "http://third-party.invalid/linux/debian/dists/bookworm/Release", None),
        ("CONNECT", "elsewhere.invalid:443", None),
    ],
)
def test_anything_but_a_read_of_an_index_is_refused_and_noted(mirrors, upstream, method, target, body):
    with mirrors() as client:
        status, said = client.ask(target, method, body)
        tape = client.finish()
    assert status in (403, 503)
    assert b"is refused" in said
    assert (len(tape.refused), tape.files, upstream.asked) == (1, {}, [])


def test_a_mirror_that_the_case_does_not_declare_is_refused(mirrors, upstream):
    with mirrors(mirrors=("debian",)) as client:
        assert (client.status(PAGE), upstream.asked) == (403, [])


def test_no_header_goes_upstream_and_no_upstream_or_login_is_kept(mirrors, upstream, tmp_path):
    edit_page(upstream, lambda page: page["files"][0].update(url=f"{upstream.address}/simple{OLD[11:]}"))
    with mirrors() as client:
        said = [client.ask(path, Cookie="data", Accept="data") for path in (PAGE, OLD, RELEASE, DEB)]
        assert [status for status, _ in said] == [200] * 4
        client.ask(f"{upstream.address}/private")
        client.ask("https://someone:password@elsewhere.invalid/file?token=1")
        tape = client.finish()
    assert tape.refused == ("the pypi index's own address", "https://elsewhere.invalid/file")
    assert "data" not in repr(upstream.asked)
    kept = repr((said, tape, snapshot(tmp_path / "result")))
    assert not any(secret in kept for secret in (upstream.host, *LOGIN.split(":")))


def test_a_redirect_is_followed_only_within_the_upstream(mirrors, upstream, tmp_path):
    wheel = f"/simple{OLD[11:]}"
    (upstream.folder / wheel[1:]).rename(upstream.folder / "moved")
    with serving(upstream.folder) as other:
        upstream.answers[wheel] = (302, {"Location": f"{other}/moved"})
        with mirrors() as client:
            assert client.status(OLD) == 503
            with pytest.raises(MachineError, match="another server"):
                client.finish()
    upstream.answers[wheel] = (302, {"Location": "/moved"})
    with mirrors() as client:
        assert client.ask(OLD) == (200, (upstream.folder / "moved").read_bytes())


@pytest.mark.parametrize("status", [401, 403, 501])
def test_an_outage_stops_the_job_and_names_no_address(mirrors, upstream, status):
    upstream.answers["*"] = (status, {})
    with mirrors() as client:
        assert client.status(PAGE) == 503
        assert client.stop.is_set()
        with pytest.raises(MachineError, match=f"the server answered {status}") as raised:
            client.finish()
    assert upstream.host not in raised.value.message


def test_a_file_that_holds_the_operators_login_or_a_web_page_is_not_served(mirrors, upstream, tmp_path):
    (upstream.folder / "debian/dists/bookworm/Release").write_text(f"You sent {LOGIN}.")
    for cause in ("login", "web page"):
        with mirrors() as client:
            assert client.status(RELEASE) == 503
            with pytest.raises(MachineError, match=cause):
                client.finish()
        upstream.answers["*"] = (200, {"Content-Type": "text/html"})
    assert snapshot(tmp_path / "result") == {}


def test_an_error_that_nothing_expects_is_not_the_jobs_fault(mirrors, upstream, monkeypatch):
    monkeypatch.setattr(conda, "fetch", lambda *_: {}[upstream.address])
    with mirrors() as client:
        assert client.status(f"{CHANNEL}/repodata.json") == 503
        with pytest.raises(MachineError, match=r"answer \(KeyError\)\.$"):
            client.finish()


def test_a_file_with_another_hash_than_its_listing_is_not_served(mirrors, upstream):
    (upstream.folder / "simple" / OLD[12:]).write_text("changed")
    with mirrors() as client:
        assert client.status(OLD) == 503
        with pytest.raises(MachineError, match="another hash"):
            client.finish()


def test_a_slow_upstream_costs_the_job_no_time_and_its_late_failure_counts(mirrors, upstream, monkeypatch):
    monkeypatch.setattr(session, "_COUNTED_SECONDS", 0)
    arrived, release = threading.Event(), threading.Event()
    upstream.answers["*"] = lambda: (arrived.set(), release.wait(), (501, {}))[-1]
    with mirrors(scope="machine") as client, ThreadPoolExecutor() as pool:
        clock = client.session.adapt(Job(None, [], None)).clock
        pool.submit(client.ask, PAGE)
        arrived.wait()
        before = clock()
        time.sleep(0.5)
        assert clock() - before < 0.25
        threading.Timer(0.2, release.set).start()
        with pytest.raises(MachineError, match="501"):
            client.finish()


def test_a_job_over_its_budget_is_stopped_and_so_is_its_replay(mirrors, upstream):
    upstream.index.add("large", "large-1.0.tar.gz", bytes(5000))
    large, tape = "/pypi/files/large/large-1.0.tar.gz", None
    for _ in ("recorded", "replayed"):
        with mirrors(downloads=4000, tape=tape) as client:
            assert [client.status(OLD) for _ in range(20)] == [200] * 20
            assert not client.stop.is_set()
            assert (client.status(large), client.stop.is_set()) == (503, True)
            tape = client.finish()
        assert (tape.over_budget, list(tape.files)) == (True, [OLD[1:]])


def test_a_replay_serves_any_order_asks_no_upstream_and_reports_what_it_lacks(mirrors, upstream):
    paths = [PAGE, OLD, NEW, RELEASE, DEB, f"{CHANNEL}/repodata.json"]
    with mirrors() as client:
        recorded = {path: client.ask(path) for path in paths}
        tape = client.finish()
    upstream.asked.clear()
    with mirrors(tape=tape) as client, ThreadPoolExecutor(12) as pool:
        again = paths[::-1] * 4
        assert list(pool.map(client.ask, again)) == [recorded[path] for path in again]
        assert client.status(f"{CHANNEL}/library-1.0-0.tar.bz2") == 404
        replayed = client.finish()
    assert (replayed.files, replayed.unfiltered, upstream.asked) == (tape.files, ("debian",), [])
    assert replayed.untaped == ("conda-forge/linux-64/library-1.0-0.tar.bz2",)


def test_a_package_is_downloaded_once_and_offline_serves_only_the_cache(mirrors, upstream):
    paths = (OLD, DEB, f"{CHANNEL}/library-1.0-0.tar.bz2")
    for _ in range(2):
        with mirrors() as client, ThreadPoolExecutor(6) as pool:
            assert set(pool.map(client.status, paths * 2)) == {200}
    assert len([path for path, _ in upstream.asked if path.endswith((".whl", ".deb", ".bz2"))]) == 3
    upstream.asked.clear()
    with mirrors(offline=True) as client:
        assert [client.status(path) for path in (PAGE, *paths, NEW)] == [200, 200, 200, 200, 404]
        assert (client.status(RELEASE), upstream.asked) == (503, [])
        with pytest.raises(MachineError, match="turned off"):
            client.finish()


def test_debian_is_unfiltered_without_a_snapshot_which_a_core_case_refuses(mirrors, upstream, monkeypatch):
    with pytest.raises(MachineError, match="Core case"), mirrors(case_class="core"):
        pass
    upstream.add_archive("old/debian/20250117T000000Z", "bookworm", "Thu, 16 Jan 2025 00:00:00 UTC")
    monkeypatch.setenv("AMBIT_REPLAY_DEBIAN_SNAPSHOT", upstream.address + "/old/{archive}/{time}")
    with mirrors(case_class="core") as client:
        assert b"16 Jan 2025" in client.ask(RELEASE)[1]
        assert client.finish().unfiltered == ()


@pytest.mark.parametrize("target", [RELEASE, DEB])
def test_a_snapshot_from_after_the_cutoff_is_not_served(mirrors, upstream, monkeypatch, target):
    upstream.add_archive("late", "bookworm", "Sat, 18 Jan 2025 00:00:00 UTC")
    monkeypatch.setenv("AMBIT_REPLAY_DEBIAN_SNAPSHOT", f"{upstream.address}/late")
    with mirrors(
        sources={"etc/apt/sources.list": "deb http://mirror.invalid/debian bookworm main"}
    ) as client:
        assert client.status(target) == 503
        with pytest.raises(MachineError, match="later than the case's cutoff"):
            client.finish()
