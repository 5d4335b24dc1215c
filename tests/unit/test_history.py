"""Steps between stored runs."""

import pytest

from sparsebench.common.records import Telemetry
from sparsebench.report import render
from sparsebench.results.analysis.history import histories
from support.made_up_records import case, failed, record, save


def steps(*records):
    return [(step.after.case.engine, step.change) for history in histories(records) for step in history.steps]


def test_a_slowdown_is_a_step_at_the_run_that_brought_it():
    runs = [record(case("a", ms), day=day) for day, ms in enumerate([10, 10.2, 15, 15.1, 10])]
    (history,) = histories(reversed(runs))
    assert history.records == runs
    assert [(step.after.record, step.change) for step in history.steps] == [(runs[2], "slower"), (runs[4], "faster")]
    assert history.steps[0].ratio.estimate == pytest.approx(15 / 10.2)
    assert [step.regression for step in history.steps] == [True, False]


def test_the_drift_between_separate_runs_is_no_step():
    assert steps(record(case("a", 10)), record(case("a", 11.5), day=1)) == []


@pytest.mark.parametrize(
    "difference", [{"precision": "fp16"}, {"threads": 4}, {"digest": "other"}, {"device": "GPU"}, {"target": "orin"}]
)
def test_runs_under_other_conditions_share_no_history(difference):
    assert histories([record(case("a", 10)), record(case("a", 30), day=1, **difference)]) == []


def test_an_engine_is_followed_across_its_versions():
    assert steps(record(case("a@1.0", 10)), record(case("a@1.1", 20), day=1)) == [("a@1.1", "slower")]


def test_two_versions_that_are_run_side_by_side_do_not_zigzag():
    assert steps(*(record(case("a@1", 10), case("a@2", 20), day=day) for day in range(3))) == []


def test_a_wrong_answer_is_a_break_and_never_a_gain():
    runs = record(case("a", 10)), record(failed("a", ms=1), day=1), record(case("a", 10), day=2)
    assert steps(*runs) == [("a", "broke"), ("a", "mended")]


def test_a_run_in_which_the_engine_was_unavailable_is_passed_over():
    runs = record(case("a", 10)), record(failed("a", "unavailable"), day=1), record(case("a", 20), day=2)
    assert steps(*runs) == [("a", "slower")]


def test_a_changed_network_starts_a_new_history():
    codes = ["first", "first", None, "second", "second"]
    runs = [record(case("a", 30 if code == "second" else 10), day=i, network_code=code) for i, code in enumerate(codes)]
    assert [(history.records, history.steps) for history in histories(runs)] == [(runs[:3], []), (runs[3:], [])]


def test_the_report_does_not_blame_an_engine_for_a_changed_network(tmp_path):
    runs = [record(case("a", 10 if day < 2 else 30), day=day, network_code=str(day < 2)) for day in range(4)]
    save(tmp_path / "results", *runs)
    text = render(tmp_path / "results", tmp_path).with_name("report.md").read_text()
    assert "net, network until 2026-01-02" in text
    assert "| slower" not in text


def test_a_step_is_not_put_down_to_the_engine_if_something_else_may_have_caused_it():
    old = [record(case("a", ms), day=ms, format_version=1, network_code=None) for ms in (10, 20)]
    assert steps(*old) == [("a", "network in doubt")]
    shared = case("a", 20, telemetry=Telemetry(readings=1, other_processes=1))
    assert steps(record(case("a", 10)), record(shared, day=1)) == [("a", "device shared")]
