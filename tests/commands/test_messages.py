import numpy as np
import pytest

import mpiwse.commands as km
from tests.commands.helpers import on_cores, silent, zeros


def test_random_walks_visit_the_cores_that_a_replay_does():
    def kernel(cores, mine):
        mail, starts = cores.messages, cores.rank[:, None] * 40 + np.arange(40)
        mail.send(starts % 3, np.stack([starts, starts % 9], -1))
        for packet in mail:
            mine[:, 2] = np.maximum(mine[:, 2], np.bincount(packet.lane, minlength=len(cores)))
            state, left = (packet.words[:, 0] * 75 + 74) % 65537, packet.words[:, 1]
            np.add.at(mine[:, 0], packet.lane, state.astype(np.int32))
            packet.forward(state % mail.count, np.stack([state, left - 1], 1), where=left > 0)
            packet.consume(where=left == 0)
        mine[:, 1] = mail.quota

    rows, _ = on_cores(kernel, zeros(3), group=(20, 33), dynamic={"counters": 3, "max_live": 3000})
    sums, quota = np.zeros(30), np.full(30, 100 - 40)
    for start in range(30 * 40):
        rank, state = start % 3, start
        for left in range(start % 9, -1, -1):
            state = (state * 75 + 74) % 65537
            sums[rank] += state
            rank = state % 30 if left else rank
        quota[rank] += 1
    np.testing.assert_array_equal(rows[20:50, :2], np.stack([sums, quota], 1))
    assert rows[:, 2].max() == 32
    assert not rows[50:].any()


def test_a_message_keeps_its_handler_and_body_unless_told_otherwise():
    def kernel(cores, address):
        mail, mine = cores.messages, cores.l1(address)
        mail.send(1, 2, where=cores.leader, handler="carry", body=np.full((len(cores), 16), 1.5, np.float32))
        mail.send(3, 0, where=cores.leader)
        for packet in mail:
            mine[packet.lane, 0], mine[packet.lane, 1] = packet.handler, packet.body.view(np.float32).sum(1)
            packet.body.view(np.float32)[:] *= 2
            packet.send(np.full((len(packet), 2), [4, 5]), where=packet.rank == 2, handler=mail.handler("start"))
            packet.forward(2, where=packet.rank == 1)
            packet.consume(where=packet.rank != 1)

    program = km.Program("bodies", {"start": kernel}).dynamic(
        "start", "carry", body_bytes=128, max_live=128, queue_messages=128
    )
    with km.Session() as session:
        rows = session.empty((120, 2), "float32", shard_grid=session.grid)
        run = session.load(program)
        run.submit("start", (0, 8), [rows.address])
        run.stop()
        assert rows.read()[:6].tolist() == [[0, 0], [2, 24], [2, 48], [1, 0], [1, 0], [1, 0]]


def sending(settle, to=1):
    def kernel(cores, *_):
        cores.messages.send(to, where=cores.leader)
        for packet in cores.messages:
            settle(packet)

    return kernel


@pytest.mark.parametrize(
    ("kernel", "culprit", "note"),
    [
        (sending(lambda packet: None), {1: ("deadline", "message")}, "neither forwarded nor consumed"),
        (sending(lambda packet: packet.forward(6)), {1: ("bad_dest", "message")}, r"\(26, bad dest\)"),
        (sending(lambda packet: packet.consume(), -1), {0: ("bad_dest", "message")}, "none of the 6 ranks"),
        (sending(lambda packet: packet.forward(5 - packet.rank)), {}, "timed out"),
    ],
)
def test_a_run_that_cannot_end_gives_up_at_the_deadline_and_ends_the_run(kernel, culprit, note):
    with km.Session() as session:
        run = session.load(km.Program("lost", {"lost": kernel}).dynamic("lost"), deadline=2e-4)
        with pytest.raises(km.MessagesGaveUp, match=note) as timeout:
            run.wait(run.submit("lost", (0, 8)))
        assert not timeout.value.given_up
        assert silent(timeout).keys() == set(range(6))
        assert culprit.items() <= silent(timeout).items()
        assert run.result()["error_name"] == "deadline"


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (sending(lambda packet: (packet.consume(), packet.forward(0))), "more than one forward or consume"),
        (sending(lambda packet: packet.forward(0, np.zeros((len(packet), 16), int))), "room for 15 words"),
        (sending(lambda packet: packet.forward(0, 1.5)), "whole numbers"),
        (sending(lambda packet: packet.forward(0, handler=9)), "dynamic handlers"),
        (lambda cores, _: cores.messages.send(0), "has no loop"),
        (lambda cores, _: (cores.messages.send(0), next(iter(cores.messages))), "left the loop"),
        (lambda cores, _: (list(cores.messages), cores.messages.send(0)), "has ended"),
    ],
)
def test_misuse_of_messages_fails_the_kernel(kernel, message):
    with pytest.raises(km.KernelFailed, match=message):
        on_cores(kernel, zeros(), dynamic={})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_live": 200, "queue_messages": 128}, "above queue_messages"),
        ({"max_live": 65537}, "above queue_messages"),
        ({"queue_messages": 100000}, "power of two"),
        ({"max_live": 117}, "below the 118 ranks"),
        ({"message_bytes": 96}, "64, 128, 192 or 256"),
        ({"counters": 5}, "from 1 to 4"),
        ({"body_bytes": 4160}, "4,096"),
        ({"queue_messages": 2**23}, "DRAM has"),
    ],
)
def test_bad_options_are_refused_beforehand(options, message):
    with pytest.raises(km.ProgramError, match=message):
        on_cores(sending(None), zeros(), dynamic=options)


def test_a_dynamic_run_is_exclusive_one_at_a_time_and_never_queued():
    program = km.Program("quiet", {"quiet": lambda cores: None})
    with pytest.raises(km.ProgramError, match="from 1 to 4"):
        program.dynamic(*"abcde")
    with km.Session() as session:
        with pytest.raises(km.ProgramError, match="depth of at least 2"):
            session.load(program.dynamic("quiet"), depth=1)
        run = session.load(program, trace=2)
        for options, message in (({"group": (0, 2)}, "counter cores"), ({"group": 8, "queued": True}, "queued")):
            with pytest.raises(ValueError, match=message):
                run.submit("quiet", **options)
        run.submit_many("quiet", [0, 60], 8)
        run.stop()
    first, second = run.trace().commands
    assert second.issued >= first.acknowledged > 20000 / 1350
