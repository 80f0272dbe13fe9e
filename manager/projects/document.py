"""The project document: JSON on the API, YAML for `cicd apply`."""

import posixpath
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from manager.projects.git import GitSource
from shared.models import Document, Line, Name, Reference, Text, VariableName, Variables
from shared.protocol import Artifact, Landing, Step
from shared.validation import Invalid, suggest


def _check_deploy_path(path: str) -> str:
    normal = posixpath.normpath(path)
    if normal.strip("/") in ("", ".") or ".." in path.split("/") or path.startswith("~"):
        raise ValueError("must name a folder of its own, such as /srv/shop, without .. or ~")
    return normal


DeployPath = Annotated[Line, AfterValidator(_check_deploy_path)]


def _check_unique(what: str, values: Iterable[Any]) -> None:
    seen = set()
    for value in values:
        if value in seen:
            raise ValueError(f"the {what} {value!r} is used twice; each must be different")
        seen.add(value)


class Parameter(Document):
    name: VariableName
    default: Text | None = None  # with none, a value must be given
    choices: Annotated[list[Text], Field(min_length=1, max_length=1000)] | None = None

    @model_validator(mode="after")
    def _check_default(self) -> "Parameter":
        if self.choices and self.default is not None and self.default not in self.choices:
            raise ValueError(f"the default {self.default!r} must be one of the choices")
        return self


class Placement(Document):
    """A target within an environment. A stored document has the target's id here, so renaming is safe."""

    target: Reference
    path: DeployPath | None = None
    env: Variables = {}


class Environment(Landing):
    name: Name
    targets: Annotated[
        list[Annotated[Placement, BeforeValidator(lambda item: item if isinstance(item, dict) else {"target": item})]],
        Field(min_length=1, max_length=1000),
    ]
    path: DeployPath | None = None
    batch: int = Field(default=1, ge=0, le=1000)

    @model_validator(mode="after")
    def _check_paths(self) -> "Environment":
        if self.path is None and any(placement.path is None for placement in self.targets):
            raise ValueError("needs `path`, the folder on the targets that holds its releases")
        return self


class ProjectDocument(Document):
    name: Name
    git: GitSource
    parameters: Annotated[list[Parameter], Field(max_length=100)] = []
    env: Variables = {}
    steps: Annotated[list[Step], Field(min_length=1, max_length=200)]
    artifacts: Annotated[list[Artifact], Field(max_length=100)] = []
    environments: Annotated[list[Environment], Field(max_length=100)] = []

    @field_validator("parameters", "artifacts", "environments")
    @classmethod
    def _check_names(cls, items: list[Any]) -> list[Any]:
        _check_unique("name", (item.name for item in items))
        return items

    def step_names(self) -> list[str]:
        return [step.name or f"step {position}" for position, step in enumerate(self.steps, 1)]

    def target_ids(self) -> set[int]:
        return {int(placement.target) for environment in self.environments for placement in environment.targets}

    def environment(self, name: str) -> Environment:
        for environment in self.environments:
            if environment.name == name:
                return environment
        known = [environment.name for environment in self.environments]
        raise Invalid({"environment": f"{self.name} has no environment {name!r}; {suggest(name, known)}"})

    def resolve_parameters(self, given: dict[str, str]) -> dict[str, str]:
        declared = [parameter.name for parameter in self.parameters]
        mistakes = {
            name: f"is not declared by the project; {suggest(name, declared)}" for name in given.keys() - declared
        }
        values = {}
        for parameter in self.parameters:
            value = given.get(parameter.name, parameter.default)
            if value is None:
                mistakes[parameter.name] = "has no default, so it needs a value"
            elif parameter.choices and value not in parameter.choices:
                mistakes[parameter.name] = f"must be one of {', '.join(parameter.choices[:30])}"
            else:
                values[parameter.name] = value
        if mistakes:
            raise Invalid({f"parameters.{name}": problem for name, problem in mistakes.items()})
        return values
