"""Fails if two modules of a crate import each other, directly or through others.

A module and its own submodules may share items, so each import counts between the two siblings
under which its ends lie.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Module = tuple[str, ...]

USE = re.compile(r"^\s*(?:pub\S* )?use ([^;]+);", re.MULTILINE)
TESTS = re.compile(r"#\[cfg\(test\)\]\n(?:mod tests \{|#\[test\])")


def expand(tree: str) -> Iterator[Module]:
    """Gives each path in a `use` tree."""
    stack: list[list[str]] = [[]]
    path: list[str] = []
    for token in re.findall(r"\w+|[{},]", re.sub(r"\bas \w+", "", tree) + ","):
        if token == "{":
            stack.append(stack[-1] + path)
        elif token not in ",}":
            path.append(token)
            continue
        elif path:
            yield tuple(stack[-1] + path)
        if token == "}":
            stack.pop()
        path = []


def paths(text: str) -> Iterator[Module]:
    for tree in USE.findall(text):
        yield from expand(tree)
    for path in re.findall(r"\b(?:crate|super)(?:::\w+)+", USE.sub("", text)):
        yield tuple(path.split("::"))


def read(source: Path) -> dict[Module, str]:
    modules: dict[Module, str] = {}
    for file in source.rglob("*.rs"):
        name = file.relative_to(source).with_suffix("").parts
        if not {"tests", "bin"} & set(name):
            text = re.sub(r"//.*", "", TESTS.split(file.read_text())[0])
            key = name[:-1] if name[-1] in ("mod", "lib", "main") else name
            modules[key] = modules.get(key, "") + text
    return modules


def resolve(modules: dict[Module, str], start: Module, path: Module) -> Module:
    """The module that defines what a path names. A re-export is followed one step."""
    at = start
    for part in path:
        if part == "crate":
            at = ()
        elif part == "super":
            at = at[:-1]
        elif (*at, part) in modules:
            at = (*at, part)
        elif part != "self":
            sources = [it for it in paths(modules[at]) if it[-1] == part and at != start]
            first = [name for it in sources for name in it if name not in ("self", "crate")][:1]
            return (*at, *first) if (*at, *first) in modules else at
    return at


def cycle(source: Path) -> list[Module]:
    modules = read(source)
    imports: dict[Module, set[Module]] = defaultdict(set)
    for module, text in modules.items():
        for path in paths(text):
            target = resolve(modules, module, path)
            fork = next((i for i, (a, b) in enumerate(zip(module, target)) if a != b), None)
            if fork is not None:
                imports[module[: fork + 1]].add(target[: fork + 1])
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        return list(error.args[1])
    return []


def main() -> int:
    root = Path(sys.argv[1])
    sources = [*root.glob("*/src"), *root.glob("testing/*/src")]
    cycles = [(source, found) for source in sources if (found := cycle(source))]
    for source, found in cycles:
        print(f"{source}: import cycle: " + " <- ".join("::".join(it) for it in found))
    return 1 if cycles or not sources else 0


if __name__ == "__main__":
    sys.exit(main())
