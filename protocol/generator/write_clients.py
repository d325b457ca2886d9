"""Writes the records and plain methods of the Python and TypeScript libraries, and the dashboard's
types, from the declarations that bulkhead-describe prints. protocol/wire/schema.h has their keys.
"""

import argparse
import json
import re
import subprocess
import sys
import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import Any

Json = dict[str, Any]

REPOSITORY = Path(__file__).resolve().parents[2]
WIDTH = 100
NOTICE = "Generated from protocol/ by scripts/generate. Do not edit."

# The libraries have a type for each named record in agents' answers, and for these of the
# operator's. Its other answers stay maps, as `bulkhead --json` prints them.
OPERATOR_RECORDS = ["Output"]
DASHBOARD_RECORDS = ["Session", "Graph", "Entry", "Output"]

# A longer list of words, such as the ways in which work ends, grows from version to version. So it
# is a string in TypeScript, and not a union that a newer broker would break.
MOST_CHOICES = 5

# Python's records can be built by position, so their order holds even where the wire's differs.
FIRST_FIELDS = {"Reply": ["id", "from", "body", "artifacts", "ok", "ended", "error"]}

NUMBERS = ("count", "integer", "number", "duration", "instant")


def named_records(schemas: Iterable[Json]) -> dict[str, Json]:
    """All those within the schemas, each after the ones that it holds."""
    found: dict[str, Json] = {}
    for schema in schemas:
        found |= named_records(schema["parts"])
        if schema["name"]:
            found[schema["name"]] = schema
    return found


def fields_of(record: Json) -> dict[str, Json]:
    return {part["note"]["key"]: part for part in record["parts"] if part["note"]["in_libraries"]}


def item_of(field: Json) -> Json:
    return dict(field["parts"][0] if field["kind"] in ("list", "map") else field)


def default_of(field: Json) -> Any:
    absent = field["note"]["absent"]
    return json.loads(absent) if absent else field.get("initial")


def parameters_of(operation: Json) -> tuple[dict[str, Json], dict[str, Json]]:
    """A method's positional parameters, and its named ones."""
    method, fields = operation["op"]["method"], list(fields_of(operation["request"]).items())
    count = method["positional"]
    return dict(fields[:count]), dict(fields[count : count + method["named"]])


def documentation_of(operation: Json) -> str:
    return f"{operation['op']['summary']}. {operation['op']['details']}".strip()


def comment(text: str, indent: str, mark: str) -> list[str]:
    return textwrap.wrap(text, WIDTH, initial_indent=indent + mark, subsequent_indent=indent + mark)


def bracketed(head: str, items: list[str], tail: str, step: str) -> list[str]:
    """On one line if that fits, and otherwise an item to a line, as the formatters have it."""
    if len(line := head + ", ".join(items) + tail) <= WIDTH:
        return [line]
    indent = " " * (len(head) - len(head.lstrip()))
    return [head.rstrip(), *(f"{indent}{step}{item}," for item in items), indent + tail.lstrip()]


def used(names: Iterable[str], lines: list[str]) -> list[str]:
    words = set(re.findall(r"\w+", "\n".join(lines)))
    return sorted(name for name in names if name in words)


# Python.


def python_type(field: Json) -> str:
    item = item_of(field)
    if field["kind"] == "list":
        return f"tuple[{item['name']}, ...]" if item["name"] else f"list[{python_type(item)}]"
    plain = {"flag": "bool", "number": "float", "bytes": "bytes", "body": "Any"}
    plain |= {"text": "str", "message_id": "str", "map": "Frame", "record": "Frame"}
    return str(field["name"] or plain.get(field["kind"], "int"))


def docstring(text: str, indent: str) -> list[str]:
    lines = comment(f'"""{text}"""', indent, "")
    return lines if len(lines) == 1 else [*comment(f'"""{text}', indent, ""), f'{indent}"""']


def python_record(record: Json) -> list[str]:
    lines = ["", "", "@dataclass(frozen=True)", f"class {record['name']}:"]
    lines += [*docstring(record["text"], "    "), ""]
    has_defaults = False
    first = {key: fields_of(record)[key] for key in FIRST_FIELDS.get(record["name"], [])}
    for key, field in (first | fields_of(record)).items():
        kind, default = python_type(field), default_of(field)
        if kind.startswith("tuple"):
            default = ()
        elif kind == "bool":
            default = bool(default)
        # The names and ids that a record starts with must be given.
        has_defaults |= field["optional"] or field["kind"] in ("flag", "count", "body")
        if has_defaults or default == ():
            has_defaults = True
            spelling = json.dumps(default) if isinstance(default, str) else repr(default)
            kind += " | None = None" if default is None else f" = {spelling}"
        line, text = f"    {'sender' if key == 'from' else key}: {kind}", field["note"]["text"]
        if text and len(remarked := f"{line}  # {text}") <= WIDTH:
            lines.append(remarked)
        else:
            lines += [*comment(text, "    ", "# "), line]
    return lines


def python_records(records: Iterable[Json]) -> list[str]:
    lines = ["", "from dataclasses import dataclass", "from typing import Any"]
    nested = ["", "", "# The fields that hold a record, or a list of them."]
    nested.append("NESTED: dict[type, dict[str, type]] = {")
    for record in records:
        lines += python_record(record)
        names = {key: item_of(field)["name"] for key, field in fields_of(record).items()}
        if pairs := [f'"{key}": {name}' for key, name in names.items() if name]:
            nested += bracketed(f"    {record['name']}: {{", pairs, "},", "    ")
    return [*lines, *nested, "}"]


def python_method(operation: Json) -> list[str]:
    op, answer = operation["op"], operation["answer"]
    positional, named = parameters_of(operation)
    parameters, arguments = ["self"], [json.dumps(op["name"])]
    for key, field in (positional | named).items():
        is_id = field["kind"] == "message_id"
        kind = "Message | str" if is_id else python_type(field)
        if field["optional"]:
            kind += " = False" if kind == "bool" else " | None = None"
        parameters.append(f"{key}: {kind}")
        arguments.append(f"{key}=id_of({key})" if is_id else f"{key}={key}")
    if named:
        parameters.insert(1 + len(positional), "*")
    gives, result = op["method"]["gives"], answer["name"] or "None"
    body = bracketed("        answer = await self.call(", arguments, ")", "    ")
    if op["method"]["all_pages"]:
        result = "list[Frame]"
        body = [f'        return await self._all_pages("{op["name"]}", "{gives}")']
    elif gives:
        result = python_type(fields_of(answer)[gives])
        body.append(f'        return cast("{result}", answer["{gives}"])')
    elif answer["name"]:
        body.append(f"        return decode({result}, answer)")
    else:
        body = bracketed("        await self.call(", arguments, ")", "    ")
    head = bracketed(
        f"    async def {op['method']['name']}(", parameters, f") -> {result}:", " " * 4
    )
    return ["", *head, *docstring(documentation_of(operation), " " * 8), *body]


def python_calls(
    name: str, bases: tuple[str, str], operations: list[Json], own: list[Json], shared: list[str]
) -> list[str]:
    """A class of the operations' methods, and its blocking twin. `own` records are defined here."""
    lines = [line for record in own for line in python_record(record)]
    lines += ["", "", f"class Async{name}({bases[0]}):", '    """The plain methods."""']
    lines += [line for operation in operations for line in python_method(operation)]
    lines += ["", "", f"class {name}{bases[1]}:", '    """The same methods, blocking."""', ""]
    for method in (operation["op"]["method"]["name"] for operation in operations):
        lines.append(f"    {method} = blocking(Async{name}.{method})")
    standard = {"dataclasses": ["dataclass"], "typing": ["Any", "cast"]}
    ours = {"_blocking": ["Client"], "_caller": ["Caller"], "_client": ["AsyncClient"]}
    ours |= {"_frames": ["Frame", "decode", "id_of"], "_records": shared, "_waiting": ["blocking"]}
    imports = []
    for prefix, modules in (("", standard), ("agentlink.", ours)):
        group = [
            f"from {prefix}{module} import {', '.join(names)}"
            for module, offered in modules.items()
            if (names := used(offered, lines))
        ]
        imports += ["", *group] if group else []
    return imports + lines


# TypeScript.


def camel_case(key: str) -> str:
    return re.sub("_(.)", lambda match: match[1].upper(), key)


def is_generic(record: Json) -> bool:
    return any(field["kind"] == "body" for field in record["parts"])


def typescript_type(field: Json, body: str = "unknown") -> str:
    if field["kind"] == "list":
        return f"{typescript_type(item_of(field))}[]"
    if 0 < len(choices := field["note"]["choices"]) <= MOST_CHOICES:
        return " | ".join(map(json.dumps, choices))
    plain = {"flag": "boolean", "bytes": "Buffer", "body": body, "map": "Frame", "record": "Frame"}
    plain |= dict.fromkeys(NUMBERS, "number")
    return str(field["name"] or plain.get(field["kind"], "string"))


def doc_comment(text: str, indent: str) -> list[str]:
    if len(line := f"{indent}/** {text} */") <= WIDTH:
        return [line] if text else []
    return [f"{indent}/**", *comment(text, indent, " * "), f"{indent} */"]


def typescript_interface(record: Json) -> list[str]:
    lines = ["", *doc_comment(record["text"], "")]
    lines.append(f"export interface {record['name']}{'<T = unknown>' * is_generic(record)} {{")
    for key, field in fields_of(record).items():
        mark = "?" if field["optional"] and default_of(field) is None else ""
        kind = "readonly " * (field["kind"] == "list") + typescript_type(field, body="T")
        text = re.sub(r"`\w+`", lambda match: camel_case(match[0]), field["note"]["text"])
        lines += [*doc_comment(text, "  "), f"  readonly {camel_case(key)}{mark}: {kind};"]
    return [*lines, "}"]


def typescript_records(records: Iterable[Json], answers: list[Json]) -> list[str]:
    lines = ["", 'import { decode, decodeAll } from "./frames.js";']
    for record in records:
        name = record["name"] + "<T>" * is_generic(record)
        lines += [*typescript_interface(record), ""]
        lines.append(f"export function to{name}(frame: unknown): {name} {{")
        rules = []
        for key, field in fields_of(record).items():
            default, held = default_of(field), item_of(field)["name"]
            rule = "undefined" if default is None else json.dumps(default)
            if held:
                rule = f"[to{held}]" if field["kind"] == "list" else f"to{held}"
            rules.append(f"{key}: {rule}")
        head = f"  return {'decode' if record in answers else 'decodeAll'}(frame, {{ "
        lines += [*bracketed(head, rules, f" }}) as {name};", "  "), "}"]
    return lines


def typescript_method(operation: Json) -> list[str]:
    op, answer = operation["op"], operation["answer"]
    positional, named = parameters_of(operation)
    declared, given = [], []
    for key, field in (positional | named).items():
        name, is_id = camel_case(key), field["kind"] == "message_id"
        kind = "Named" if is_id else typescript_type(field)
        declared.append(f"{name}{'?' * field['optional']}: {kind}")
        value = f"idOf({name})" if is_id else name
        given.append(key if value == key else f"{key}: {value}")
    parameters, options = declared[: len(positional)], declared[len(positional) :]
    if named:
        names = ", ".join(map(camel_case, named))
        parameters.append(f"{{ {names} }}: {{ {'; '.join(options)} }} = {{}}")
    call = f'await this.call("{op["name"]}"' + (f", {{ {', '.join(given)} }})" if given else ")")
    gives, result, body = op["method"]["gives"], "void", call
    if op["method"]["all_pages"]:
        result, body = "Listed[]", f'return this.allPages("{op["name"]}", "{gives}")'
    elif gives:
        result = typescript_type(fields_of(answer)[gives])
        body = f"return ({call}).{gives} as {result}"
    elif answer["name"]:
        result, body = answer["name"], f"return to{answer['name']}({call})"
    start = f"  async {camel_case(op['method']['name'])}("
    head = bracketed(start, parameters, f"): Promise<{result}> {{", "  ")
    return ["", *doc_comment(documentation_of(operation), "  "), *head, f"    {body};", "  }"]


def typescript_calls(
    name: str, base: str, operations: list[Json], own: list[Json], shared: list[str]
) -> list[str]:
    methods = [line for operation in operations for line in typescript_method(operation)]
    lines = [line for record in own for line in typescript_interface(record)]
    lines += ["", f"export class {name} extends {base} {{", *methods[1:], "}"]
    modules = {
        base.lower(): [base],
        "frames": ["Frame", "Listed", "Named", "idOf"],
        "records": [*shared, *(f"to{each}" for each in shared)],
    }
    imports = [""]
    for module, offered in modules.items():
        names = [f"type {n}" if n[0].isupper() and n != base else n for n in used(offered, lines)]
        if names:
            imports += bracketed("import { ", names, f' }} from "./{module}.js";', "  ")
    return imports + lines


def dashboard_types(records: Iterable[Json]) -> list[str]:
    """As JSON has them: with the wire's keys, and with bytes that are not UTF-8 in base64."""
    lines = []
    for record in records:
        lines += ["", f"export interface {record['name']} {{"]
        for key, field in fields_of(record).items():
            if field["kind"] in ("body", "bytes"):
                kind = "unknown" if field["kind"] == "body" else "string"
                lines += [f"  {key}?: {kind};", f"  {key}_base64?: string;"]
            else:
                lines.append(f"  {key}{'?' * field['optional']}: {typescript_type(field)};")
        lines.append("}")
    return lines


def generate(operations: list[Json]) -> dict[str, str]:
    """The text of each file, by its path in the repository."""
    agents = [each for each in operations if each["op"]["callers"] == "agents"]
    operator = [each for each in operations if each["op"]["callers"] == "operator"]
    records = named_records(answers := [each["answer"] for each in agents])
    known = named_records(each["answer"] for each in agents + operator)
    own, shared = [known[name] for name in OPERATOR_RECORDS], list(records)
    agents, operator = (
        [o for o in each if o["op"]["method"]["name"]] for each in (agents, operator)
    )
    python, typescript = "agentlink/python", "agentlink/typescript/src"
    files = {
        f"{python}/agentlink/_records.py": python_records(records.values()),
        f"{python}/agentlink/_calls.py": python_calls("Calls", ("Caller", ""), agents, [], shared),
        f"{python}/bulkhead/_calls.py": python_calls(
            "OperatorCalls", ("AsyncClient", "(Client)"), operator, own, shared
        ),
        f"{typescript}/records.ts": typescript_records(records.values(), answers),
        f"{typescript}/calls.ts": typescript_calls("Calls", "Caller", agents, [], shared),
        f"{typescript}/operator_calls.ts": typescript_calls(
            "OperatorCalls", "Client", operator, own, shared
        ),
        "frontends/web/dashboard/records.d.ts": dashboard_types(
            named_records(known[name] for name in DASHBOARD_RECORDS).values()
        ),
    }
    return {
        path: "\n".join([f'"""{NOTICE}"""' if path.endswith(".py") else f"// {NOTICE}", *lines, ""])
        for path, lines in files.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("describer", help="the program bulkhead-describe")
    parser.add_argument("--check", action="store_true", help="write nothing; fail if any is stale")
    arguments = parser.parse_args()
    stale = []
    for name, text in generate(json.loads(subprocess.check_output([arguments.describer]))).items():
        path = REPOSITORY / name
        if not path.exists() or path.read_text(encoding="utf-8") != text:
            stale.append(name)
            if not arguments.check:
                path.write_text(text, encoding="utf-8")
    if stale and arguments.check:
        sys.exit(f"these differ from protocol/; run scripts/generate: {', '.join(stale)}")


if __name__ == "__main__":
    main()
