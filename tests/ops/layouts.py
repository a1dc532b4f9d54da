"""Runs an operator on inputs that reach it as strided views."""

import numpy as np

from tests.support import OPSET, build, node, run


def run_on_views(op, *inputs, orders, opset=OPSET, **attrs):
    """Input i lies in memory with its axes in orders[i], outermost first. Those past the orders are weights."""
    names = [f"x{i}" for i in range(len(inputs))]
    feed, constants, nodes = {}, dict(zip(names, inputs, strict=True)), []
    for name, order in zip(names, orders, strict=False):
        feed[f"{name}.stored"] = constants.pop(name).transpose(order)
        nodes.append(node("Transpose", f"{name}.stored", name, perm=np.argsort(order).tolist()))
    return run(build([*nodes, node(op, names, "y", **attrs)], feed, "y", constants, opset), feed, threads=2)[0]
