"""The part of the vendor's `sdk_utils` that reads what `cslc` was told, and what it wrote."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from mpiwse.csl.sdk.arguments import encode_arguments, is_primitive
from mpiwse.csl.sdk.messages import CallError, unknown_name

RPC_FILE = "bin/out_rpc.json"
# A function's name, then the names and the types of its parameters.
Functions = dict[str, tuple[list[str], list[str]]]


def parse_host_callable_api(rpc_symbols: Iterable[Mapping[str, Any]]) -> Functions:
    return {
        symbol["name"]: ([each["name"] for each in symbol["inputs"]], [each["type"] for each in symbol["inputs"]])
        for symbol in rpc_symbols
        if symbol["kind"] == "Func"
    }


def get_api_info_dict_from_json(json_path: str | PathLike[str]) -> Functions:
    try:
        return parse_host_callable_api(json.loads(Path(json_path).read_bytes())["rpc_symbols"])
    except (OSError, ValueError, KeyError, TypeError):
        raise CallError(f"{json_path} is not an out_rpc.json that cslc wrote. Compile the program first.") from None


def get_api_info_dict(app_path: str | PathLike[str]) -> Functions:
    return get_api_info_dict_from_json(Path(app_path, RPC_FILE))


def is_valid_primitive_type(para_type: str) -> bool:
    return is_primitive(para_type)


def check_rpc_api(name: str, arg_list: Sequence[Any], api_info_dict: Functions) -> bool:
    """True, or else the error that `launch` would raise."""
    if name not in api_info_dict:
        raise unknown_name("function", name, api_info_dict, "check_rpc_api")
    names, types = api_info_dict[name]
    encode_arguments(name, [(names[place], kind) for place, kind in enumerate(types)], arg_list)
    return True


def getOutputNameFromCompileOptions(option_list: Sequence[str]) -> str:
    name, words = "out", iter(option_list)
    for word in words:
        if word.startswith("-o"):
            name = word[2:].removeprefix("=") or next(words, name)
    return name
