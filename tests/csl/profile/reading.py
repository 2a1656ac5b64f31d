import json
from collections import defaultdict


def read_trace(path):
    """The spans of each track, by its name. They must nest, or a viewer would drop some."""
    entries = json.loads(path.read_text())["traceEvents"]
    names = {entry["tid"]: entry["args"]["name"] for entry in entries if entry["name"] == "thread_name"}
    tracks, open_until = defaultdict(list), defaultdict(list)
    for span in (entry for entry in entries if entry["ph"] == "X"):
        ends = open_until[span["tid"]]
        ends[:] = [end for end in ends if end > span["ts"]] + [span["ts"] + span["dur"]]
        assert ends == sorted(ends, reverse=True), span
        assert len(ends) == 1 + (span["cat"] == "wait"), span
        tracks[names[span["tid"]]].append(span)
    return dict(tracks)
