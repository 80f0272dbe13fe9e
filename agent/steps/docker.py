"""A `docker` step: builds an image, then pushes it or saves it."""

import base64
import json
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from agent.steps.script import StepRun
from agent.workspaces import inside
from shared.private import write_private_file
from shared.protocol import Credential
from shared.runner.job import Failure

ARCHIVE_NAME = "image.tar"


@dataclass(frozen=True)
class Image:
    reference: str  # pinned by digest if it was pushed
    archive: Path | None = None


def build_image(run: StepRun, login: Credential | None) -> Image | None:
    """An untrusted build only shows that the image builds: it gets no real tag, and is not kept."""
    step = run.step
    name, _, tag = str(step.image).partition(":")
    repository = f"{step.registry}/{name}" if step.registry else name
    number = run.variables["CICD_BUILD_NUMBER"]
    # Without a digest to go by, the tag must be this build's alone, or a rollback would start the newer image.
    tagged = f"{repository}:{tag if tag and step.registry else f'{tag[:100]}-{number}'.lstrip('-')}"
    if not run.trusted:
        tagged = f"cicd-untrusted:{run.variables['CICD_TASK_ID']}"
    signed_in = _sign_in(run, login) if login else {}
    if step.run:
        run.variables["CICD_IMAGE"] = tagged
        run.script(step.run)
    else:
        dockerfile = _copy_dockerfile(run)
        arguments = [f"--build-arg={key}={value}" for key, value in (step.build_args or {}).items()]
        run.tool("docker", "build", f"--tag={tagged}", f"--file={dockerfile}", *arguments, ".", variables=signed_in)
    if not run.trusted:
        with suppress(Failure):
            run.tool("docker", "rmi", tagged, quiet=True)
        run.state.exit_code = 0
        run.say("The build is not trusted, so the image is neither pushed nor kept.")
        return None
    if step.registry:
        return Image(f"{repository}@{_push(run, tagged, signed_in)}")
    run.tool("docker", "save", f"--output={run.scratch / ARCHIVE_NAME}", tagged, quiet=True)
    return Image(tagged, run.scratch / ARCHIVE_NAME)


def _copy_dockerfile(run: StepRun) -> Path:
    """Under a fixed name: podman would run one named *.in through cpp, whose #include reads any file."""
    written = str(Path(run.step.sub_dir, run.step.dockerfile or "Dockerfile"))
    copy = Path(shutil.copyfile(inside(run.workspace, written, "dockerfile"), run.scratch / "Dockerfile"))
    with suppress(Failure):
        shutil.copyfile(inside(run.workspace, f"{written}.dockerignore", "ignore file"), f"{copy}.dockerignore")
    return copy


def _sign_in(run: StepRun, login: Credential) -> dict[str, str]:
    """A config of this step's own, where `docker login` would leave the password in the account's home folder."""
    host = str(run.step.registry).partition("/")[0]
    auth = base64.b64encode(f"{login.username or 'token'}:{login.value.strip()}".encode()).decode()
    path = run.scratch / "docker" / "config.json"
    key = "https://index.docker.io/v1/" if host == "docker.io" else host
    write_private_file(path, json.dumps({"auths": {key: {"auth": auth}}}))
    return {"DOCKER_CONFIG": str(path.parent), "REGISTRY_AUTH_FILE": str(path)}


def _push(run: StepRun, tagged: str, signed_in: dict[str, str]) -> str:
    """Returns the digest, which docker prints and podman writes to a file."""
    if "podman" in run.tool("docker", "--version", quiet=True).lower():
        run.tool("docker", "push", f"--digestfile={run.scratch / 'digest'}", tagged, variables=signed_in)
        return (run.scratch / "digest").read_text().strip()
    digests: list[str] = re.findall(
        r"digest: (sha256:[0-9a-f]{64})", run.tool("docker", "push", tagged, variables=signed_in)
    )
    if not digests:
        raise Failure("step_failed", f"docker pushed {tagged} but printed no digest, so it cannot be pinned.")
    return digests[-1]
