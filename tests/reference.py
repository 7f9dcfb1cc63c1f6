"""Generates docs/reference/ from the code. `make reference` writes it, and a test compares it."""

import ast
import dataclasses
import inspect
import io
import re
import textwrap
import types
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Literal, Union, get_args, get_origin
from unittest import mock

import yaml

from scripts import cli, usage
from tests import interface
from tests.commands import ROOT
from vla import config, registry

FOLDER = ROOT / "docs" / "reference"
NOTICE = "Generated from the code by `make reference`. Do not edit."
HEADER = ["| Key | Type | Default | Description |", "|---|---|---|---|"]


def pages():
    """The text of each page, by file name."""
    classes = [config.resolve(object, {config.TARGET: name}, "") for name in registry.CLASSES]
    found = {"commands.md": commands(classes), "groups.md": groups(), "api.md": api(classes)}
    found["configs.md"] = configs(classes)  # Last: the others add the classes that they link to.
    return {name: "\n".join(lines).rstrip() + "\n" for name, lines in found.items()}


def commands(classes):
    lines = ["# Commands", "", NOTICE, ""]
    lines += ["Nested keys are joined with dots, as in `algo.lr`: follow the link in the type.", ""]
    for name in cli.COMMANDS:
        on_robot = [["robot=sim"]] * (name in ("collect", "evaluate", "doctor"))
        for words in [[], *on_robot]:
            text = io.StringIO()
            with mock.patch.object(usage, "print_help") as shown, redirect_stdout(text):
                assert cli.main([name, *words, "--help"]) == 0
            about, job, options, keys = shown.call_args.args if shown.called else (0, 0, {}, [])
            lines += [f"## hone {name}{' on a robot' * bool(words)}", ""]
            if not words:
                lines += ["```text", inspect.cleandoc(about or text.getvalue()), "```", ""]
            lines += [
                f"- `{group}=` "
                + (", ".join(f"`{option}`" for option in names) or "a `.yaml` file")
                for group, names in options.items()
            ] + [""] * bool(options)
            if job:
                lines += [*table(job, classes, {key: value for key, value, _ in keys}), ""]
    return lines


def groups():
    lines = ["# Config groups", "", NOTICE]
    for folder in sorted({file.parent for file in ROOT.glob("configs/*/*.yaml")}):
        lines += ["", f"## {folder.name}=", "", "| Option | Description | Class |", "|---|---|---|"]
        for file in sorted(folder.glob("*.yaml")):
            text = file.read_text("utf-8")
            about = " ".join(re.findall(r"^# (?!@package)(.*)", text, re.M))
            data = yaml.safe_load(text)
            cls = link(config.resolve(object, data, "")) if config.TARGET in data else ""
            path = f"../../configs/{folder.name}/{file.name}"
            lines.append(row(f"[`{file.stem}`]({path})", about, cls))
    return lines


def configs(classes):
    sections = {}
    for cls in classes:  # It grows as the tables meet nested classes.
        if cls not in sections:
            name = registry.stable_name(path := f"{cls.__module__}.{cls.__name__}")
            lines = [
                f"## {cls.__name__}",
                "",
                f"`{path}`" + f", stored as `{name}`" * (name != path),
            ]
            lines += ["", docstring(cls)] * bool(docstring(cls))
            if config.field_types(cls):
                lines += ["", *table(cls, classes)]
            kinds = [
                link(own) for own in classes[: len(registry.CLASSES)] if cls in own.__mro__[1:]
            ]
            sections[cls] = lines + ["", f"Subclasses: {', '.join(kinds)}"] * bool(kinds)
    lines = ["# Config classes", "", NOTICE, ""]
    lines += ["Some defaults [depend on the policy and the simulator](../api.md#defaults).", ""]
    for cls in sorted(sections, key=lambda cls: (cls.__name__, cls.__module__)):
        lines += [*sections[cls], ""]
    return lines


def api(classes):
    lines, module = ["# Python API", "", NOTICE, ""], None
    for path, own in interface.public().items():
        if module != (module := path.rpartition(".")[0]):
            lines += [f"## {module}", ""]
        name = path.rpartition(".")[2]
        lines += [f"### {name}", ""]
        if inspect.isfunction(inspect.unwrap(own)):
            lines += described(own)
        elif not inspect.isclass(own):
            lines += ["A constant.", ""]
        else:
            if is_config(own, classes):
                classes.append(own)
                lines += [f"A dataclass with the fields of {link(own)}.", ""]
            else:
                lines += ["```python", class_signature(own), "```", ""]
                lines += [docstring(own), ""] * bool(docstring(own))
                about, declared = usage.descriptions(own), inspect.get_annotations(own)
                fields = [f"- `{key}`: {about[key]}" for key in declared if key in about]
                lines += [*fields, ""] * bool(fields)
            for member in interface.members(own).values():
                function = getattr(member, "fget", getattr(member, "func", member))
                if callable(function):  # A subclass may give a property a constant value.
                    lines += described(function, f"{name}.")
    return lines


def is_config(cls, classes):
    return dataclasses.is_dataclass(cls) and (cls in classes or cls.__name__.endswith("Config"))


def described(function, prefix=""):
    text = inspect.getdoc(function)
    return ["```python", prefix + signature(function), "```", "", *[text, ""] * bool(text)]


def definition(own):
    return ast.parse(textwrap.dedent(inspect.getsource(own))).body[0]


def signature(function):
    """From the source, so that it does not vary with the versions of Python and of libraries."""
    node = definition(function)
    if any(ast.unparse(decorator).endswith("property") for decorator in node.decorator_list):
        return f"{node.name}: {ast.unparse(node.returns)}"
    arguments = re.sub(r"^(self|cls)(, )?", "", ast.unparse(node.args))
    return f"{node.name}({arguments}) -> {ast.unparse(node.returns)}"


def class_signature(cls):
    node = definition(cls)
    if not any(getattr(own, "name", "") == "__init__" for own in node.body):
        body = [own for own in node.body if isinstance(own, ast.AnnAssign | ast.Assign)]
        bases = f"({', '.join(map(ast.unparse, node.bases))})" * bool(node.bases)
        return f"class {node.name}{bases}" + "".join(f"\n    {ast.unparse(own)}" for own in body)
    return signature(cls.__init__).replace("__init__", cls.__name__).removesuffix(" -> None")


def docstring(cls):
    """Not `__doc__`, which a dataclass fills in with its signature."""
    return ast.get_docstring(definition(cls)) or ""


def table(cls, classes, values=None):
    lines = [*HEADER]
    for name, hint in config.field_types(cls).items():
        value = config.default(cls, name)
        if values is not None and not dataclasses.is_dataclass(value) and name in values:
            value = values[name]
        if dataclasses.is_dataclass(value):
            is_chosen = values is not None and f"{name}=" in interface.groups()
            shown = "by `" + name + "=`" if is_chosen else link(type(value), classes)
        else:
            plain = value if value is dataclasses.MISSING else config.dump(value, hint)
            shown = f"`{usage.as_argument(plain) or repr('')}`"
        text = usage.descriptions(cls).get(name, "")
        lines.append(row(f"`{name}`", type_name(hint, classes), shown, text))
    return lines


def type_name(hint, classes):
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        bounds = (own.description for own in arguments[1:] if isinstance(own, config.Bound))
        return ", ".join([type_name(arguments[0], classes), *bounds])
    if origin is Literal:
        return " or ".join(f"`{own}`" for own in arguments)
    parts = [type_name(own, classes) for own in arguments]
    if origin in (Union, types.UnionType):
        return " or ".join(parts)
    if origin:
        return f"{origin.__name__}[{', '.join(parts)}]"
    if dataclasses.is_dataclass(hint):
        return link(hint, classes)
    return {types.NoneType: "null", Ellipsis: "...", Path: "path"}.get(hint) or hint.__name__


def link(cls, classes=None):
    if classes is not None and cls not in classes:
        classes.append(cls)
    return f"[{cls.__name__}](configs.md#{cls.__name__.lower()})"


def row(*cells):
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, text in pages().items():
        (FOLDER / name).write_text(text, "utf-8")
