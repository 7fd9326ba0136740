"""Writes a graph as Python source, which is the quickest way to run it without a compiler."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any

from retorch.graphs.graph import Graph, Method, Node, last_uses, nodes_in

# Python's compiler takes kilobytes for each line of a function, so a long graph becomes several.
_MOST_LINES = 8000
_DEEPEST = 20
_LITERALS = (type(None), bool, int, str)


class Source:
    """`steps` are called in turn on a dict that holds the inputs by their number, and the last gives the outputs.

    The first `prelude` nodes make steps of their own. `outputs` may hold lists and tuples.
    """

    def __init__(self, graph: Graph, outputs: Any, prelude: int = 0, passes_dict: bool = True) -> None:
        self._names: dict[Node, int] = {node: place for place, node in enumerate((*graph.inputs, *graph.nodes))}
        self._held: dict[int, tuple[str, Any]] = {}
        self._last = last_uses(graph)
        self._uses = Counter(each for node in graph.nodes for each in node.sources() * _mentions(node))
        self._inlined: dict[Node, tuple[str, int]] = {}
        spans = (graph.nodes[:prelude], graph.nodes[prelude:])
        parts = [[span[i : i + _MOST_LINES] for i in range(0, len(span), _MOST_LINES)] for span in spans]
        self.prelude, chunks = len(parts[0]), parts[0] + (parts[1] or [[]])
        is_whole = len(chunks) == 1 and not passes_dict
        self._code = [
            compile(
                self._function(each, outputs, each is chunks[-1], graph.inputs if is_whole else None), "<graph>", "exec"
            )
            for each in chunks
        ]
        self.takes_dict = not is_whole
        del self._names, self._last, self._uses

    def steps(self, swaps: Mapping[int, Any] = {}) -> list[Callable[..., Any]]:
        """`swaps` has what to use in place of the held objects with these ids."""
        scope = {name: swaps.get(key, value) for key, (name, value) in self._held.items()} | {"__name__": __name__}
        return [exec(code, scope) or scope.pop("run") for code in self._code]  # type: ignore[func-returns-value, misc]

    def _function(self, nodes: list[Node], outputs: Any, is_last: bool, inputs: list[Node] | None) -> str:
        own, lines = set(nodes), []
        needed = dict.fromkeys(nodes_in([outputs]) if is_last else ())
        for node in nodes:
            sources = node.sources()
            needed.update(dict.fromkeys(sources))
            depth = max([self._inlined[each][1] for each in sources if each in self._inlined], default=0)
            text = self._call(node)
            is_number = type(node.function) is str and node.shape is None and node.base is None
            if is_number and self._uses[node] == 1 and self._last[node] in own and depth < _DEEPEST:
                self._inlined[node] = f"({text})", depth + 1
                continue
            lines.append(f"{self._text(node)} = {text}" if node in self._last else text)
            if not is_number:
                # At once, so that the next result can have the memory.
                ended = {self._text(each) for each in sources if self._last[each] is node and each.shape is not None}
                lines += [f"del {', '.join(sorted(ended))}"] if ended else []
        if inputs is not None:
            head = f"def run({', '.join(map(self._text, inputs))}):"
        else:
            head, taken = "def run(values):", [each for each in needed if each not in own]
            if taken:
                getter = itemgetter(*(self._names[each] for each in taken))
                lines.insert(0, f"{', '.join(map(self._text, taken))} = {self._text(getter)}(values)")
        if is_last:
            lines.append(f"return {self._text(outputs)}")
        else:
            kept = [each for each in nodes if each in self._last and self._last[each] not in own]
            lines.append(f"values.update({self._text({self._names[each]: each for each in kept})})")
        return "\n ".join([head, *lines])

    def _call(self, node: Node) -> str:
        function, args = node.function, [self._text(each) for each in node.args]
        if type(function) is str:
            return function.format(*args)
        callee = f"{args.pop(0)}.{function.name}" if type(function) is Method else self._text(function)
        return f"{callee}({', '.join([*args, f'**{self._text(node.kwargs)}'] if node.kwargs else args)})"

    def _text(self, value: Any) -> str:
        kind = type(value)
        if kind is Node:
            return self._inlined.pop(value)[0] if value in self._inlined else f"v{self._names[value]}"
        if kind in _LITERALS or (kind is float and math.isfinite(value)):
            return repr(value)
        if kind is list or kind is tuple:
            return ("[{}]" if kind is list else "({})").format("".join(f"{self._text(each)}, " for each in value))
        if kind is dict:
            return "{" + "".join(f"{self._text(key)}: {self._text(each)}, " for key, each in value.items()) + "}"
        if kind is slice:
            return f"slice{self._text((value.start, value.stop, value.step))}"
        return self._held.setdefault(id(value), (f"held{len(self._held)}", value))[0]


def as_function(graph: Graph) -> Callable[..., Sequence[Any]]:
    """From the inputs to the outputs."""
    source = Source(graph, graph.outputs, passes_dict=False)
    steps = source.steps()
    return (lambda *inputs: run_steps(steps, dict(enumerate(inputs)))) if source.takes_dict else steps[0]


def run_steps(steps: Sequence[Callable[..., Any]], values: dict[int, Any]) -> Any:
    result = None
    for step in steps:
        result = step(values)
    return result


def _mentions(node: Node) -> int:
    """How often its text may name one argument."""
    return max(1, *map(node.function.count, ("{0}", "{1}"))) if type(node.function) is str else 1
