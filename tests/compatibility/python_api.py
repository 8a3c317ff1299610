"""Prints the public API of whichever segue_client is first on the path."""

import inspect

import segue_client

PROTOCOLS = ["__init__", "__enter__", "__aenter__", "__iter__", "__aiter__", "__anext__"]


def describe_function(name, function):
    parameters = inspect.signature(function).parameters.values()
    required = [p.name for p in parameters if p.default is p.empty and p.kind != p.VAR_KEYWORD]
    kind = "async" if inspect.iscoroutinefunction(function) else "plain"
    print(f"{name} is {kind}, and needs only [{', '.join(required)}]")
    for position, parameter in enumerate(parameters):
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
        print(f"{name}({parameter.name}{default})")
        if parameter.kind != parameter.KEYWORD_ONLY:
            print(f"{name}({parameter.name}) at {position}")


def describe_class(name, value):
    print(*(f"{name} is a {base.__name__}" for base in value.__mro__ if base.__name__[0] != "_"), sep="\n")
    for base in value.__mro__:
        if not base.__module__.startswith("segue_client"):
            continue
        for member in [*vars(base), *inspect.get_annotations(base)]:
            if member[0] != "_" or member in PROTOCOLS:
                print(f"{name}.{member}")
                if inspect.isfunction(function := getattr(value, member, None)):
                    describe_function(f"{name}.{member}", function)


for name in segue_client.__all__:
    value = getattr(segue_client, name)
    print(name)
    if inspect.isclass(value):
        describe_class(name, value)
    elif inspect.isfunction(value):
        describe_function(name, value)
