"""Describes what a program can rely on, and finds what would break one."""

import dataclasses
import inspect
from importlib import import_module

import click

import auricle
from auricle import cli

PACKAGES = ("auricle", "auricle.modules", "auricle.engine")
_REQUIRED = "(required)"
_BY_POSITION = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD", "VAR_POSITIONAL")


def describe(model, audio, scratch):
    """Every public callable, class, option and flag. Some classes are known only as results."""
    named = {
        f"{package}.{name}": getattr(import_module(package), name)
        for package in PACKAGES
        for name in import_module(package).__all__
    }
    nn = import_module("auricle.modules")
    report = auricle.embed([scratch / "absent.wav", audio], scratch / "job", model=model, end=1)
    named |= {
        "result of compile": type(nn.compile(nn.Gelu(), {}, device="cpu")),
        "result of devices": type(auricle.devices()[0]),
        "result of quantize": type(nn.quantize([0, 1], group_size=2)),
        "result of embed": type(report),
        "failure of embed": type(report.failures[0]),
    }
    described = {}
    for name, value in named.items():
        described |= _class(name, value) if inspect.isclass(value) else {name: _parameters(value)}
    # Users get those classes' objects, and never make them.
    described = {n: d for n, d in described.items() if not (" of " in n and "__init__" in n)}
    return described | _command("$ auricle", cli.command) | {"options": _options(model, audio)}


def breaks(released, present):
    """The reasons why a program written against `released` might not run on `present`."""
    for name, before in released.items():
        if name not in present:
            yield f"{name} is gone"
            continue
        after = present[name]
        for part, facts in before.items():
            if part not in after:
                yield f"{name}: {part} is gone"
                continue
            for fact, value in facts.items():
                now = after[part].get(fact)
                is_wider = isinstance(value, list) and (now is None or {*value} <= {*now})
                if now != value and not is_wider and value != _REQUIRED:
                    yield f"{name}: the {fact} of {part} was {value}, and is {now}"
        for part in after.keys() - before.keys():
            if after[part].get("default") == _REQUIRED:
                yield f"{name}: {part} is new, and required"


def _parameters(function):
    described = {}
    for place, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        # The arguments of a class that users never make are private.
        if name.startswith("_") or name == "self":
            continue
        kind, facts = parameter.kind.name, {}
        if kind in _BY_POSITION:
            facts["place"] = place
        if not kind.startswith("VAR_"):
            facts["default"] = (
                _REQUIRED if parameter.default is parameter.empty else repr(parameter.default)
            )
            facts["keyword"] = kind != "POSITIONAL_ONLY"
        described[{"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**"}.get(kind, name)] = facts
    return described


def _class(name, kind):
    own = [base for base in kind.__mro__ if base.__module__.startswith("auricle")]
    members = {member for base in own for member in vars(base)}
    if dataclasses.is_dataclass(kind):
        members |= {field.name for field in dataclasses.fields(kind)}
    described = {name: {f"base {base.__name__}": {} for base in kind.__mro__[1:]}}
    for member in sorted(members):
        value = inspect.getattr_static(kind, member, None)
        is_operator = member.startswith("__") and member not in ("__new__", "__reduce__")
        if inspect.isfunction(value) and (is_operator or not member.startswith("_")):
            # Whatever dataclasses and named tuples add differs between Pythons.
            if member == "__init__" or value.__code__.co_filename.startswith(auricle.__path__[0]):
                described[f"{name}.{member}"] = _parameters(value)
        elif not member.startswith("_"):
            described[name][member] = {}
    for place, field in enumerate(getattr(kind, "_fields", ())):
        described[name][field] = {"place": place}
    return described


def _command(name, command):
    flags, described = {}, {}
    context = click.Context(command, resilient_parsing=True)
    for place, flag in enumerate(command.params):
        default = flag.to_info_dict()["default"]
        facts = {"values": flag.nargs, "repeats": flag.multiple}
        facts["default"] = _REQUIRED if flag.required else _shown(flag, context, default)
        if isinstance(flag.type, click.Choice):
            facts["choices"] = list(flag.type.choices)
        if isinstance(flag, click.Argument):
            flags[f"argument {place}"] = facts
        else:
            spellings = (*flag.opts, *flag.secondary_opts)
            flags |= dict.fromkeys(spellings, facts | {"switch": flag.is_flag})
    for word, subcommand in getattr(command, "commands", {}).items():
        described |= _command(f"{name} {word}", subcommand)
    return {name: flags, **described}


def _shown(flag, context, default):
    """The value that the command gets, however the default is spelt."""
    if default is not None and flag.callback and flag.expose_value:
        default = flag.callback(context, flag, flag.type_cast_value(context, default))
    return repr(default or None)


def _options(model, audio):
    """`encode` names its options when it is given a wrong one."""
    try:
        auricle.load(model).encode(audio, no_such_option=1)
    except TypeError as error:
        return {name: {} for name in str(error).partition("the options are ")[2].split(", ")}
