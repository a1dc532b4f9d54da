"""A user's program. It runs once on a release, to write that release's folder, and then in the tests."""

import contextlib
import inspect
import io
import re

import weebill
import weebill.cli
import weebill.ort

COMMANDS = ["run", "inspect", "bench", "profile", "check", "quantize", "exec", "info"]


def _parameters(thing):
    with contextlib.suppress(TypeError, ValueError):
        return [name for name in inspect.signature(thing).parameters if name not in ("args", "kwargs")]
    return []


def _flags(command):
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        weebill.cli.main([command, "--help"])
    return sorted(set(re.findall(r"--[a-z][a-z-]*", text.getvalue())))


def surface():
    """The public names with their parameters, and the commands with their flags."""
    found = {name: _parameters(getattr(weebill, name)) for name in weebill.__all__ if name != "Model"}
    for kind in weebill.Model, weebill.ort.InferenceSession:
        found |= {f"{kind.__name__}.{n}": _parameters(getattr(kind, n)) for n in dir(kind) if not n.startswith("_")}
    return found | {"info keys": list(weebill.info())} | {f"weebill {name}": _flags(name) for name in COMMANDS}


def packed_tables(table):
    packed = {f"rowwise{bits}": weebill.quantize_rowwise(table, bits) for bits in (8, 4, 2)}
    packed |= {f"stochastic{bits}": weebill.quantize_stochastic(table, bits, seed=5) for bits in (8, 4, 2, 1)}
    parts = weebill.quantize_per_channel(table, 1, symmetric=False)
    return packed | dict(zip(("codes", "scale", "zero_point"), parts, strict=True))


def unpacked_tables(packed):
    tables = {f"from rowwise{bits}": weebill.dequantize_rowwise(packed[f"rowwise{bits}"], bits) for bits in (8, 4, 2)}
    for bits in 8, 4, 2, 1:
        tables[f"from stochastic{bits}"] = weebill.dequantize_stochastic(packed[f"stochastic{bits}"])
    tables["from codes"] = weebill.dequantize_per_channel(packed["codes"], packed["scale"], packed["zero_point"], 1)
    return tables | {"bags": weebill.embedding_bag(packed["rowwise4"], [3, 1, 4, 1, 5], [0, 2], bits=4, mode="mean")}
