"""Reads the text of a PTX module into functions of instructions."""

import re
from typing import NamedTuple


class Address(NamedTuple):
    base: str
    offset: int


class Instruction(NamedTuple):
    """An operand is an int with a literal's bits, a name, an `Address`, or a list of operands."""

    text: str
    guard: str | None  # A predicate, with "!" before it if it is negated.
    name: str
    modifiers: list[str]
    operands: list


class Variable(NamedTuple):
    space: str
    size: int  # In bytes. Dynamic shared memory has 0.
    data: bytes


class Function(NamedTuple):
    parameters: dict[str, int]  # The size of each.
    results: list[str]
    most_threads: int
    instructions: list[Instruction]
    labels: dict[str, int]


class Module(NamedTuple):
    entry: Function
    functions: dict[str, Function]
    variables: dict[str, Variable]


_FUNCTION = re.compile(
    r"\.(?P<kind>entry|func)\s*(?:\((?P<results>[^)]*)\))?\s*(?P<name>[\w$]+)\s*"
    r"\((?P<parameters>[^)]*)\)(?P<directives>[^{;]*)\{(?P<body>.*?)\n\}",
    re.DOTALL,
)
_VARIABLE = re.compile(
    r"\.(shared|local|global|const) \.align \d+ \.\w(\d+) ([\w$]+)\[(\d*)\](?: = \{([^}]*)\})?;"
)
_PARAMETER = re.compile(r"\.param (?:\.align \d+ )?\.\w(\d+) [^,]*?([\w$]+)\s*(?:,|$)")
_OPERAND = re.compile(r"\{[^}]*\}|\([^)]*\)|\[[^\]]*\]|[^,\s]+")


def _operand(text):
    if text[0] in "{(":
        return [_operand(x) for x in _OPERAND.findall(text[1:-1])]
    if text[0] == "[":
        base, _, offset = text[1:-1].partition("+")
        return Address(base.strip(), int(offset or "0", 0))
    if re.fullmatch(r"0[fFdD][0-9a-fA-F]+", text):
        return int(text[2:], 16)
    return int(text.rstrip("U"), 0) % 2**64 if re.match(r"-?\d", text) else text


def _instruction(text):
    guard, opcode, rest = re.fullmatch(r"(?:@(\S+) )?(\S+) ?(.*)", text).groups()
    name, *modifiers = opcode.split(".")
    return Instruction(text, guard, name, modifiers, list(map(_operand, _OPERAND.findall(rest))))


def _function(found):
    instructions, labels = [], {}
    for statement in found["body"].split(";"):
        # Registers need no declaration here, so their scopes do not matter.
        start, text = re.fullmatch(r"((?:[\s{}]|[\w$]+:)*)(.*)", statement, re.DOTALL).groups()
        labels |= dict.fromkeys(re.findall(r"([\w$]+):", start), len(instructions))
        if text and not text.startswith("."):
            instructions.append(_instruction(" ".join(text.split())))
    parameters = {name: int(bits) // 8 for bits, name in _PARAMETER.findall(found["parameters"])}
    results = [name for _, name in _PARAMETER.findall(found["results"] or "")]
    limit = re.search(r"\.maxntid (\d+)", found["directives"])
    return Function(parameters, results, int(limit[1]) if limit else 1024, instructions, labels)


def parse(text):
    text, variables = re.sub(r"//.*", "", text), {}
    for space, bits, name, count, values in _VARIABLE.findall(text):
        size = int(bits) // 8
        data = b"".join(int(x).to_bytes(size, "little") for x in re.findall(r"\d+", values))
        variables[name] = Variable(space, int(count or 0) * size, data)
    found = list(_FUNCTION.finditer(text))
    (entry,) = (_function(x) for x in found if x["kind"] == "entry")
    return Module(entry, {x["name"]: _function(x) for x in found if x["kind"] == "func"}, variables)
