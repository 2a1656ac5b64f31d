"""Seeded graphs and streams, beside evaluators that take one node or micro-op after another and know no time."""

import random
from collections import Counter

import pytest

import mpiwse.commands as km

WORD = 2**32
ARITHMETIC = {
    "add": lambda b, c: b + c,
    "sub": lambda b, c: b - c,
    "mul": lambda b, c: b * c,
    "and_": lambda b, c: b & c,
    "mod": lambda b, c: b % c,
    "lt": lambda b, c: int(b < c),
    "ge": lambda b, c: int(b >= c),
}
WITH_NUMBER = {"addi": lambda b, n: b + n, "shr": lambda b, n: b >> n % 32}
TESTS = {"jlt": lambda a, b: a < b, "jeq": lambda a, b: a == b, "jnz": lambda a: a != 0, "jmp": lambda: True}


def mixed(a, b, size):
    return (a * 2654435761 + b * 7 + size) % WORD


def mix(cores, a, b):
    cores.spend((a ^ b) % 9000)
    return mixed(a, b, cores.size)


def number(pick):
    return pick.choice([0, 1, 3, 33, -1, -(2**31), WORD - 1, pick.randrange(WORD)])


def some_ops(pick, sources, targets, count, names):
    """A jump skips the next micro-op."""
    ops = []
    for _ in range(count):
        if pick.random() < 0.25:
            test = pick.choice(list(TESTS))
            ops.append((test, *pick.choices(sources, k=TESTS[test].__code__.co_argcount)))
        name, a, (b, c) = pick.choice(names), pick.choice(targets), pick.choices(sources, k=2)
        operands = {"set": (a, number(pick)), "mov": (a, b), "rand": (a,)}
        ops.append((name, *operands.get(name, (a, b, number(pick)) if name in WITH_NUMBER else (a, b, c))))
    return ops


def assemble(code, ops, registers):
    skip = None
    for name, *operands in ops:
        named = len(operands) - (name in ("set", *WITH_NUMBER))
        operands = [*(registers[each] for each in operands[:named]), *operands[named:]]
        if name in TESTS:
            getattr(code, name)(*operands, skip := code.forward())
            continue
        getattr(code, name)(*operands)
        skip = skip and code.bind(skip)


def evaluate(ops, values):
    is_skipped = False
    for name, *operands in ops:
        if name in TESTS:
            is_skipped = TESTS[name](*(values[each] for each in operands))
        elif is_skipped:
            is_skipped = False
        elif name == "rand":
            for shift in (13, -17, 5):
                values[15] ^= values[15] * 2**shift % WORD if shift > 0 else values[15] // 2**-shift
            values[operands[0]] = values[15]
        elif name in ("set", "mov"):
            values[operands[0]] = operands[1] % WORD if name == "set" else values[operands[1]]
        else:
            a, b, c = operands
            values[a] = (
                WITH_NUMBER[name](values[b], c) if name in WITH_NUMBER else ARITHMETIC[name](values[b], values[c])
            ) % WORD


@pytest.fixture(params=[1, 4])
def run(request):
    with km.Session() as session:
        yield session.load(km.Program("mix", {"mix": mix}), depth=request.param)


def random_graph(pick):
    """Each node uses only registers that no unordered node writes. Registers 12 to 14 count the rounds."""
    nodes, earlier, reads, writes = [], [], [], []
    for index in range(pick.randint(1, 14)):
        after = pick.sample(range(index), min(index, pick.randint(0, 3)))
        earlier.append(set(after).union(*(earlier[each] for each in after)))
        unordered = set(range(index)) - earlier[-1]
        sources = sorted(set(range(13)).difference(*(writes[each] for each in unordered)))
        targets = sorted(set(sources).difference({12}, *(reads[each] for each in unordered)))
        sources, targets = pick.sample(sources, min(len(sources), 3)), pick.sample(targets, min(len(targets), 2))
        node = {"after": after, "skip": pick.choice(sources) if pick.random() < 0.3 else None}
        if targets and pick.random() < 0.5:
            first = pick.randrange(120)
            node |= {
                "group": (pick.choice([first, None]), pick.randint(1, 120 - first)),
                "args": pick.choices(sources, k=2),
            }
            node |= {"result": targets[0], "exclusive": node["group"][0] is not None and pick.random() < 0.3}
        elif targets and pick.random() < 0.9:
            node["ops"] = some_ops(
                pick, sources, targets, pick.randint(1, 5), [*ARITHMETIC, *WITH_NUMBER, "set", "mov"]
            )
        nodes.append(node), reads.append(set(sources)), writes.append(set(targets))
    return nodes


def build_graph(nodes, rounds):
    graph, made = km.Graph(max_runs=3), []
    registers = graph.bindings(*(f"r{each}" for each in range(13)))
    for node in nodes:
        common = {
            "after": [made[each] for each in node["after"]],
            "skip_if_zero": None if node["skip"] is None else registers[node["skip"]],
        }
        if "group" in node:
            place = {"count": node["group"][1]} if node["group"][0] is None else {"group": node["group"]}
            words, result = [registers[each] for each in node["args"]], registers[node["result"]]
            made.append(graph.command("mix", args=words, result=result, exclusive=node["exclusive"], **place, **common))
        else:
            made.append((graph.cpu if "ops" in node else graph.join)(**common))
            assemble(made[-1], node.get("ops", ()), registers)
    counter, done = graph.cpu(), graph.register()
    counter.addi(done, done, 1)
    counter.lt(graph.again, done, graph.const(rounds))
    return graph


@pytest.mark.long
@pytest.mark.filterwarnings("error")
def test_random_graphs(run):
    outcomes = Counter()
    for seed in range(150):
        pick = random.Random(seed)
        nodes, rounds, values = random_graph(pick), pick.randint(1, 3), [number(pick) % WORD for _ in range(13)]
        graph, bindings = build_graph(nodes, rounds), {f"r{each}": value for each, value in enumerate(values)}
        fed, uploaded = run.run_hostfed(graph, bindings), run.start(run.upload(graph), bindings)
        commands = Counter()
        try:
            for index, node in list(enumerate(nodes)) * rounds:
                if node["skip"] is None or values[node["skip"]]:
                    evaluate(node.get("ops", ()), values)
                    if "group" in node:
                        words = tuple(values[each] for each in node["args"])
                        commands[index, *node["group"], words] += 1
                        values[node["result"]] = mixed(*words, node["group"][1])
        except ZeroDivisionError:
            assert (fed.status, fed.error[0]) == ("error", 7), seed
            with pytest.raises(km.EngineError, match="error 7"):
                run.wait_engine(uploaded)
        else:
            assert (fed.status, fed.runs, fed.registers[:13]) == ("ended", rounds, values), seed
            assert Counter((c.node, c.first, c.count, c.args) for c in fed.commands) == commands, seed
            assert run.wait_engine(uploaded).registers == (values[0] % 2**24, values[1]), seed
        outcomes[fed.status] += 1
    assert outcomes["ended"] > 100
    assert outcomes["error"]


@pytest.mark.long
def test_random_streams(run):
    names = [
        name for name in (*ARITHMETIC, *WITH_NUMBER, "set", "mov", "rand", "rand") if name not in ("lt", "ge", "mod")
    ]
    for seed in range(1, 80):
        pick = random.Random(seed)
        turns, stream = pick.randint(1, 5), km.Stream(seed=seed)
        blocks = [
            (some_ops(pick, range(6), range(6), 3, names), pick.choices(range(6), k=3), pick.choice("rsq"))
            for _ in range(4)
        ]
        *registers, count, turn = stream.registers(8)
        top = stream.label()
        for ops, (a, b, target), kind in blocks:
            assemble(stream, ops, registers)
            stream.mod(count, registers[a], stream.const(100))
            stream.addi(count, count, 1)
            words = [registers[a], registers[b]]
            if kind == "q":
                stream.enqueue("mix", count, words)
            else:
                stream.submit("mix", (20, count), words, result=kind == "r")
            stream.wait(0 if kind == "r" else 2)
            stream.result(registers[target])
            stream.event(registers[target])
        stream.addi(turn, turn, 1)
        stream.jlt(turn, stream.const(turns), top)
        stream.halt(registers[0])

        values, latest, commands, events = [0] * 15 + [seed], 0, [], []
        for ops, (a, b, target), kind in blocks * turns:
            evaluate(ops, values)
            commands.append((None if kind == "q" else 20, values[a] % 100 + 1, (values[a], values[b])))
            values[target] = latest = mixed(values[a], values[b], commands[-1][1]) if kind == "r" else latest
            events.append(latest)
        fed, uploaded = run.run_hostfed(stream), run.start(run.upload(stream))
        run.wait_engine(uploaded)
        assert [(c.first, c.count, c.args) for c in fed.commands] == commands, seed
        assert fed.registers[:6] == values[:6], seed
        for found in (fed.events, uploaded.events):
            assert [event.value for event in found] == [*events, values[0]], seed
