"""A `run_task`: check out, run the steps, upload the artifacts, deploy."""

from functools import partial
from pathlib import Path

from agent.checkout import CheckoutRun, Revision
from agent.conductor import Conductor
from agent.config import AgentSettings
from agent.git import Git
from agent.packing import pack
from agent.relay_target import RelayTarget
from agent.reporter import Reporter
from agent.selection import select
from agent.steps import run_step
from agent.upload import upload
from agent.workspaces import Workspaces
from shared.host import remove_tree
from shared.protocol import RunTask
from shared.runner.job import Ending, Job, JobContext
from shared.runner.tasklog import TaskLog
from shared.runner.transfer import TransferProgress
from shared.units import MEGABYTE

_BUILDS_BETWEEN_GIT_GC = 50


def archive_root(settings: AgentSettings) -> Path:
    return settings.work_dir / ".agent" / "archives"


class BuildJob(Job):
    _context: JobContext
    _reporter: Reporter

    def __init__(self, task: RunTask, settings: AgentSettings, workspaces: Workspaces) -> None:
        super().__init__(task.task_id)
        self._task = task
        self._settings = settings
        self._workspaces = workspaces

    def perform(self, context: JobContext) -> str:
        task = self._task
        self._context = context
        self._reporter = Reporter(context, task, self._open_log())
        with self._workspaces.use(task.project_id, task.checkout.cache, context.stop) as workspace:
            revision = self._check_out(workspace)
            self._run_steps(workspace, revision)
            self._upload_artifacts(workspace)
        if not task.deploy:
            return f"Built {revision.commit[:10]}."
        targets = [RelayTarget(context, task.task_id, target) for target in task.deploy.targets]
        Conductor(task.deploy, targets, self._reporter, context.stop).run()
        return f"Built {revision.commit[:10]} and deployed it to {task.deploy.environment}."

    def report(self, context: JobContext, ending: Ending) -> None:
        self._reporter.finish(ending)

    def _open_log(self) -> TaskLog:
        limit = self._task.max_log_bytes
        if self._settings.max_log_megabytes:
            limit = min(limit, self._settings.max_log_megabytes * MEGABYTE)
        return TaskLog(
            self._context.reports.add, self._context.client.now_ms, "agent", limit, self._settings.max_log_line_bytes
        )

    def _check_out(self, workspace: Path) -> Revision:
        wanted, reporter = self._task.checkout, self._reporter
        reporter.announce("checkout", 0, f"Checking out {wanted.commit or wanted.ref or 'HEAD'} from {wanted.url}")
        depth = self._settings.git_clone_depth if wanted.depth is None else wanted.depth
        checkout = CheckoutRun(
            Git(self._settings, self._context, workspace), workspace, wanted, depth, reporter.log.say
        )
        stale_paths = [artifact.path for artifact in self._task.artifacts]
        revision = checkout.run(stale_paths, tidy=self.task_id % _BUILDS_BETWEEN_GIT_GC == 0)
        reporter.log.say(f"{revision.ref} is at {revision.commit[:10]}: {revision.subject}")
        reporter.update(ref=revision.ref, commit=revision.commit, commit_message=revision.subject)
        return revision

    def _run_steps(self, workspace: Path, revision: Revision) -> None:
        task, reporter = self._task, self._reporter
        overrides = task.overrides | {"CICD_REF": revision.ref, "CICD_COMMIT": revision.commit}
        for index, (step, state) in enumerate(zip(task.steps, reporter.steps, strict=True)):
            with reporter.timing(state), reporter.log.output(state.name) as write:
                reporter.announce(
                    "build", index / len(task.steps), f"Step {index + 1} of {len(task.steps)}: {state.name}"
                )
                run_step(self._context, step, state, workspace, task.variables | step.env | overrides, write)

    def _upload_artifacts(self, workspace: Path) -> None:
        artifacts, reporter = self._task.artifacts, self._reporter
        if not artifacts:
            return
        stage = archive_root(self._settings) / str(self._context.command_id)
        stage.mkdir(parents=True, exist_ok=True)
        try:
            reporter.announce("upload", 0, f"Packing {', '.join(artifact.name for artifact in artifacts)}")
            archives = [
                pack(select(workspace, artifact), stage / f"{seq}-{artifact.name[:40]}", self._context.stop)
                for seq, artifact in enumerate(artifacts, 1)
            ]
            total, sent = sum(packed.size for packed in archives), 0
            for seq, (artifact, packed) in enumerate(zip(artifacts, archives, strict=True), 1):
                report = partial(self._report_upload, sent / total, packed.size / total)
                progress = TransferProgress(f"Uploading {artifact.name}", packed.size, reporter.log.say, report)
                upload(self._context, self.task_id, seq, packed, progress)
                sent += packed.size
        finally:
            remove_tree(stage)

    def _report_upload(self, before: float, share: float, message: str, fraction: float) -> None:
        self._reporter.progress("upload", before + share * fraction, message)
