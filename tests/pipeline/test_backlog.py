"""What the sweeper reads and moves when there are many open rows."""

from datetime import timedelta
from threading import Barrier, current_thread

import pytest

from stripe_inbox import App
from stripe_inbox._core.clock import SCHEDULED_PARTS
from stripe_inbox._inbox import reader
from stripe_inbox._inbox.control import Pauses
from stripe_inbox._inbox.items import StateIndex
from stripe_inbox._inbox.overview import hour_of
from stripe_inbox._inbox.row import HistoryEntry
from stripe_inbox._pipeline import dispatch, sweep
from stripe_inbox._pipeline.dispatch import in_batches

IDS = [f"evt_{number}" for number in range(2 * dispatch.ROWS_AT_ONCE + 1)]


@pytest.fixture
def backlog(in_process):
    """Twelve rows that never reached the queue, received ten minutes apart."""
    stepper = in_process(App())
    for event_id in IDS[:12]:
        stepper.post({"id": event_id, "type": "invoice.paid"})
        stepper.clock.sleep(600)
    stepper.lose_stream()
    return stepper


def test_the_gauges_count_rows_that_dynamodb_does_not_send(backlog):
    oldest = backlog.row("evt_0")
    backlog.runtime.inbox.reopen(oldest, HistoryEntry(backlog.clock.now(), "replayed"))
    backlog.sweep()
    assert backlog.metric("OpenRows") == [12]
    assert backlog.metric("OldestOpenAge") == [11 * 600]


def test_counting_stops_before_it_can_use_up_the_sweep(backlog, monkeypatch):
    monkeypatch.setattr(reader, "_MOST_COUNTED", 3)
    assert 3 <= backlog.runtime.reader.census(StateIndex.OPEN, backlog.clock.now()).rows < 12


def test_the_longest_overdue_go_first_and_the_rest_next_time(backlog, monkeypatch):
    monkeypatch.setattr(sweep, "_MOST_PER_SWEEP", 7)
    monkeypatch.setattr(reader, "_OVERDUE_PAGE", 1)
    backlog.sweep()
    assert backlog.deduplication_ids() == [f"{each}#1" for each in IDS[:7]]
    backlog.sweep()
    assert backlog.deduplication_ids() == [f"{each}#1" for each in IDS[:12]]


def test_a_sweep_reads_little_more_than_it_has_time_to_move(backlog, monkeypatch):
    monkeypatch.setattr(sweep, "_READ_AHEAD", 2)
    read, overdue = [], reader.InboxReader.overdue
    monkeypatch.setattr(
        reader.InboxReader, "overdue", lambda *a: (read.append(e) or e for e in overdue(*a))
    )
    context = backlog.context()
    context.get_remaining_time_in_millis = lambda: 0 if backlog.deduplication_ids()[2:] else 9000
    backlog.sweeper({}, context)
    assert len(read) == len(backlog.deduplication_ids()) == 4


def test_the_scheduled_parts_share_out_every_overdue_row(backlog):
    shares = []
    for part in SCHEDULED_PARTS:
        before = set(backlog.deduplication_ids())
        backlog.sweep(part=list(part))
        shares.append(set(backlog.deduplication_ids()) - before)

    assert all(shares)
    assert sorted(backlog.deduplication_ids()) == sorted(f"{each}#1" for each in IDS[:12])
    assert backlog.metric("RowsRedispatched") == [len(share) for share in shares]
    assert backlog.metric("OpenRows") == [12]  # once, and for every part


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [("v", {"N": "99"}, "NewerFormatError"), ("state", {"S": "recieved"}, "UnreadableRowError")],
)
def test_an_unreadable_row_strands_no_other(backlog, name, value, error):
    backlog.dynamodb.update_item(
        TableName=backlog.settings.inbox_table,
        Key={"id": {"S": "evt_0"}},
        AttributeUpdates={name: {"Value": value}},
    )
    backlog.sweep()

    assert backlog.deduplication_ids() == [f"{each}#1" for each in IDS[1:12]]
    [line] = [each for each in backlog.logs() if each["message"] == "not swept"]
    assert (line["id"], line["error_class"]) == ("evt_0", error)
    assert backlog.metric("OldestOpenAge") == [12 * 600]  # so its alarm fires


def test_no_part_dispatches_during_a_pause(backlog):
    backlog.runtime.control.save_pauses(Pauses(backlog.clock.now(), "on call", ()))
    for part in SCHEDULED_PARTS:
        backlog.sweep(part=list(part))
    assert backlog.deduplication_ids() == []


def test_arrivals_are_counted_in_their_own_hours(backlog):
    times = [backlog.row(each).received_at for each in IDS[:12]]
    hours = [hour_of(each) for each in times[1:11]]
    counts = backlog.runtime.reader.arrivals(times[0] + timedelta(milliseconds=1), times[11])
    assert counts == {hour: hours.count(hour) for hour in hours}


def test_batches_run_side_by_side_and_report_in_order():
    all_begun = Barrier(3, timeout=30)

    def work(ids):
        all_begun.wait()
        return ids

    assert [each for ids in in_batches(IDS, work, threads=3) for each in ids] == IDS


def test_one_thread_means_the_callers_own():
    assert set(in_batches(IDS, lambda ids: current_thread(), threads=1)) == {current_thread()}
