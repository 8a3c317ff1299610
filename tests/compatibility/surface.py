"""Lists what a version offers to programs, one line for each thing. A later version must have every line."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack

import rig
from nodes import HERE, Embedded


def output(*command, **options):
    return subprocess.check_output(command, encoding="utf-8", **options)


def fields(schema, document, path, sender, within=()):
    """The fields, types and values of a JSON Schema. `sender` is "client" or "server"."""
    if not isinstance(schema, dict):
        return
    properties = schema.get("properties", {})
    if frame_type := properties.get("type", {}).get("const"):
        path = f"{path}({frame_type})"
    if (reference := schema.get("$ref")) and reference not in within:
        target = document
        for step in reference.split("/")[1:]:
            target = target[step]
        yield from fields(target, document, path, sender, (*within, reference))

    types = schema.get("type", [])
    yield from (f"{path}: {name}" for name in ([types] if isinstance(types, str) else types))
    values = [schema["const"]] if "const" in schema else schema.get("enum", [])
    yield from (f"{path} = {json.dumps(value)}" for value in values)

    required = sorted(schema.get("required", []))
    if sender == "server":
        yield from (f"{path}.{name} is always there" for name in required)
    elif properties:
        yield f"{path} needs only [{', '.join(required)}]"
    for name, inner in properties.items():
        yield f"{path}.{name}"
        yield from fields(inner, document, f"{path}.{name}", sender, within)
    yield from fields(schema.get("items"), document, f"{path}[]", sender, within)
    for inner in [*schema.get("anyOf", []), *schema.get("oneOf", []), *schema.get("allOf", [])]:
        yield from fields(inner, document, path, sender, within)


def openapi(binary, _):
    with ExitStack() as cleanup:
        document = Embedded(cleanup).node(binary).admin.get("/admin/openapi.json").json()
    for route, operations in document["paths"].items():
        for method, operation in operations.items():
            name = f"{method.upper()} {route}"
            parameters = operation.get("parameters", [])
            required = sorted(parameter["name"] for parameter in parameters if parameter.get("required"))
            yield f"{name} is {operation['operationId']}, and needs only [{', '.join(required)}]"
            for parameter in parameters:
                path = f"{name} {parameter['in']} {parameter['name']}"
                yield from fields(parameter["schema"], document, path, "client")
            for content in operation.get("requestBody", {}).get("content", {}).values():
                yield from fields(content.get("schema"), document, f"{name} body", "client")
            for status, response in operation["responses"].items():
                yield f"{name} {status}"
                # All refusals have one form, so it is listed once.
                path = f"{name} {status}" if status < "400" else "refusal"
                for content in response.get("content", {}).values():
                    yield from fields(content.get("schema"), document, path, "server")


def frames(_, checkout):
    for sender in ["client", "server"]:
        document = json.loads((checkout / f"protocol/schema/{sender}-frame.json").read_text("utf-8"))
        yield from fields(document, document, sender, sender)


def settings(binary, _):
    commands = re.findall(r"^  (?!help)([a-z]+) ", output(binary, "--help"), re.MULTILINE)
    for command in commands:
        yield f"segue {command}"
        options = re.split(r"^ {2,6}(?:-\w, )?(?=--)", output(binary, command, "--help"), flags=re.MULTILINE)
        for option in options[1:]:
            flag = re.match(r"[\w-]+", option)[0]
            yield f"segue {command} {flag}"
            for note in re.findall(r"\[(default: .*?|SEGUE_\w+)\]", " ".join(option.split())):
                yield f"{flag} {note}"


def metrics(binary, _):
    with ExitStack() as cleanup:
        store = Embedded(cleanup)
        # Some metrics appear only once a node has drained, and some once the store has been used.
        assert store.node(binary).stop() == 0
        node = store.node(binary)
        node.api.post("/v1/publish", json={"channel": "a", "data": 1}).raise_for_status()
        rig.until(lambda: "drained=" in node.admin.get("/metrics").text)
        scrape = node.admin.get("/metrics").text
    for line in scrape.splitlines():
        if line.startswith("# TYPE"):
            yield line.removeprefix("# TYPE ")
        elif series := re.match(r"(\w+)\{(.*)\}", line):
            for label, value in re.findall(r'(\w+)="(.*?)"', series[2]):
                varies = label in ["drained", "le", "node", "operation", "version"]
                yield f"{series[1]} {label}" if varies else f"{series[1]} {label}={value}"


def javascript(_, checkout):
    return output("node", HERE / "javascript-api.js", checkout / "clients/js").splitlines()


def python(_, checkout):
    environment = os.environ | {"PYTHONPATH": str(checkout / "clients/python/src")}
    return output(sys.executable, HERE / "python_api.py", env=environment).splitlines()


LISTS = {make.__name__: make for make in [openapi, frames, settings, metrics, javascript, python]}
