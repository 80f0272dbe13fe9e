"""A `run_task`: check out, run the steps, upload the artifacts, deploy."""

from functools import partial
from pathlib import Path

from agent.conductor import Conductor
from agent.equipment import Equipment
from agent.git.checkout import Revision, WorkTree
from agent.packing import pack
from agent.pipeline_file import read_pipeline
from agent.relay_target import RelayTarget
from agent.reporter import Reporter
from agent.selection import select
from agent.steps.sequence import Product, StepSequence, report_patterns
from agent.upload import upload
from shared.host import remove_tree
from shared.protocol import RunTask, StepState
from shared.runner.job import Ending, Failure, Job, JobContext
from shared.runner.tasklog import TaskLog
from shared.runner.transfer import TransferProgress
from shared.units import MEGABYTE

_BUILDS_BETWEEN_GIT_GC = 50
_FULL_MEGABYTES = 4


class BuildJob(Job):
    _context: JobContext
    _reporter: Reporter

    def __init__(self, task: RunTask, equipment: Equipment) -> None:
        super().__init__(task.task_id)
        self._task = task
        self._equipment = equipment

    def perform(self, context: JobContext) -> str:
        task = self._task
        self._context = context
        self._reporter = Reporter(context, task, self._open_log())
        with self._equipment.workspaces.use(
            task.project_id, task.trusted, task.checkout.cache, context.stop
        ) as workspace:
            revision, products = self._build(workspace)
        if not task.deploy:
            return f"Built {revision.commit[:10]}."
        archives = [product.seq for product in products]
        targets = [RelayTarget(context, task.task_id, target, archives) for target in task.deploy.targets]
        Conductor(task.deploy, targets, self._reporter, context.stop).run()
        return f"Built {revision.commit[:10]} and deployed it to {task.deploy.environment}."

    def report(self, context: JobContext, ending: Ending) -> None:
        self._reporter.finish(ending)

    def _open_log(self) -> TaskLog:
        settings, context = self._equipment.settings, self._context
        limit = self._task.max_log_bytes
        if settings.max_log_megabytes:
            limit = min(limit, settings.max_log_megabytes * MEGABYTE)
        secrets = self._task.vault.secrets()
        return TaskLog(context.reports.add, context.client.now_ms, "agent", limit, settings.max_log_line_bytes, secrets)

    def _build(self, workspace: Path) -> tuple[Revision, list[Product]]:
        scratch = self._equipment.scratch / str(self._context.command_id)
        try:
            revision = self._check_out(workspace)
            products = StepSequence(
                self._context, self._task, self._equipment, self._reporter, workspace, scratch
            ).run()
            if products:
                self._upload(products, scratch)
        except Failure as failure:
            # A compiler or git on a full disk fails in its own words, which seldom say so.
            if shortage := self._equipment.short_of_disk(_FULL_MEGABYTES):
                raise Failure(
                    "disk_full", f"The agent's disk is full: {shortage}. Clean its workspaces. {failure}"
                ) from None
            raise
        finally:
            remove_tree(scratch)
        return revision, products

    def _check_out(self, workspace: Path) -> Revision:
        task, wanted, reporter = self._task, self._task.checkout, self._reporter
        reporter.announce("checkout", 0, f"Checking out {wanted.commit or wanted.ref or 'HEAD'} from {wanted.url}")
        if not task.trusted:
            reporter.log.say("This ref is not in git.trusted, so the build gets no secrets and a workspace of its own.")
        depth = self._equipment.settings.git_clone_depth if wanted.depth is None else wanted.depth
        tree = WorkTree(
            self._equipment.git(self._context, wanted, task.vault), workspace, wanted, depth, reporter.log.say
        )
        revision = tree.check_out(tidy=self.task_id % _BUILDS_BETWEEN_GIT_GC == 0)
        reporter.log.say(f"{revision.ref} is at {revision.commit[:10]}: {revision.subject}")
        reporter.update(ref=revision.ref, commit=revision.commit, commit_message=reporter.log.mask(revision.subject))
        task.overrides |= {"CICD_REF": revision.ref, "CICD_COMMIT": revision.commit}
        if task.pipeline_file:
            task.pipeline = read_pipeline(tree.repository, task.pipeline_file, task.toolchains)
            reporter.steps = [StepState(name=name) for name in task.pipeline.step_names()]
        reports = [pattern for step in task.pipeline.steps for pattern in report_patterns(step)]
        tree.remove_stale([artifact.path for artifact in task.pipeline.artifacts] + reports)
        return revision

    def _upload(self, products: list[Product], scratch: Path) -> None:
        reporter = self._reporter
        scratch.mkdir(parents=True, exist_ok=True)
        reporter.announce("upload", 0, f"Packing {', '.join(product.artifact.name for product in products)}")
        archives = [
            pack(
                select(each.root, each.artifact), scratch / f"{each.seq}-{each.artifact.name[:40]}", self._context.stop
            )
            for each in products
        ]
        total, sent = sum(packed.size for packed in archives), 0
        for product, packed in zip(products, archives, strict=True):
            report = partial(self._report_upload, sent / total, packed.size / total)
            progress = TransferProgress(f"Uploading {product.artifact.name}", packed.size, reporter.log.say, report)
            upload(self._context, self.task_id, product.seq, product.artifact, packed, progress)
            sent += packed.size

    def _report_upload(self, before: float, share: float, message: str, fraction: float) -> None:
        self._reporter.progress("upload", before + share * fraction, message)
