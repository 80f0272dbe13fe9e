"""What becomes of a push. Every transaction here holds the project's hook lock, so counts and checks are exact."""

import json
from dataclasses import dataclass

from manager.db.database import Database
from manager.db.session import Transaction
from manager.errors import Conflict
from manager.projects.document import ProjectDocument
from manager.projects.store import current_document, get_project
from manager.projects.triggers import Webhook
from manager.tasks import lifecycle, store
from manager.tasks.creation import Trigger
from manager.tasks.queue import BuildRequest, enqueue_triggered
from manager.triggers import deliveries
from manager.triggers.deliveries import Decision, Delivery, Origin
from manager.triggers.paths import any_wanted
from manager.triggers.payloads import Event
from shared.validation import Invalid


@dataclass(frozen=True)
class Verdict:
    decision: Decision
    message: str
    task_id: int | None = None


def hook_lock(db: Database, project_id: int) -> Database:
    return db.locking(f"cicd:hook:{project_id}")


def why_unwanted(webhook: Webhook, event: Event) -> str | None:
    """Needs no lock, and may take a while on a large push."""
    if event.why_ignored or event.kind in ("deletion", "call"):
        return event.why_ignored
    if event.kind == "pull_request":
        if not webhook.pull_requests:
            return "triggers.webhook.pullRequests is off."
        if webhook.branches and not webhook.matches(event.base):
            return "The branch that the pull request is for is not in triggers.webhook.branches."
    elif not webhook.takes(str(event.ref)):
        return "The ref is not in triggers.webhook.branches or tags."
    if event.asks_to_skip:
        return "Its message says [skip ci]."
    is_branch = str(event.ref).startswith("refs/heads/")
    if webhook.paths and is_branch and event.changed is not None and not any_wanted(event.changed, webhook.paths):
        return "It changes nothing in triggers.webhook.paths."
    return None


def take_event(tx: Transaction, origin: Origin, event: Event, queue_limit: int) -> Delivery:
    document = current_document(tx, get_project(tx, origin.project_id))
    webhook = document.triggers.webhook
    if event.kind == "deletion":
        deliveries.supersede_debounced(tx, origin.project_id, event.ref, "Its ref was deleted.")
        verdict = Verdict("deleted", "The ref was deleted.")
    elif repeat := deliveries.why_not_new(tx, origin, event):
        verdict = Verdict("duplicate", repeat)
    elif origin.source == "poll":
        verdict = _apply_policy(tx, origin, event, document, queue_limit)
    elif deliveries.count_taken_in_last_minute(tx, origin.project_id) >= webhook.rate_per_minute:
        limit = f"{webhook.rate_per_minute} deliveries in a minute (triggers.webhook.ratePerMinute)"
        verdict = Verdict("rate_limited", f"The project has taken {limit}. Send this one again later.")
    elif webhook.debounce_seconds:
        deliveries.supersede_debounced(tx, origin.project_id, event.ref, "A later push came while it waited.")
        waiting = f"It is built after {webhook.debounce_seconds} s, unless a later push comes."
        due_at = tx.now() + webhook.debounce_seconds * 1000
        return deliveries.record(tx, origin, event, "debounced", waiting, due_at=due_at)
    else:
        verdict = _apply_policy(tx, origin, event, document, queue_limit)
    return deliveries.record(tx, origin, event, verdict.decision, verdict.message, task_id=verdict.task_id)


def end_debounce(tx: Transaction, delivery_id: int, queue_limit: int) -> None:
    waiting = deliveries.get(tx, delivery_id)
    if waiting.due_at is None:
        return
    event = Event(
        "push",
        waiting.ref,
        waiting.commit_id,
        sender=waiting.sender,
        head=waiting.head,
        parameters=json.loads(waiting.parameters),
    )
    document = current_document(tx, get_project(tx, waiting.project_id))
    verdict = _apply_policy(tx, Origin(waiting.project_id, waiting.source, waiting.event), event, document, queue_limit)
    tx.update("delivery", waiting.id, due_at=None, **vars(verdict))


def _apply_policy(
    tx: Transaction, origin: Origin, event: Event, document: ProjectDocument, queue_limit: int
) -> Verdict:
    policy = document.triggers.webhook.queue_policy
    older = store.unfinished_builds(tx, origin.project_id) if policy != "queue" else []
    if older and policy == "skip":
        return Verdict("skipped", f"Build #{older[0].number} is queued or running, and queuePolicy is skip.")
    verdict = start_build(tx, origin, event, queue_limit)
    for build in older if verdict.task_id else []:
        if build.ref == (event.ref or document.git.default_ref):
            lifecycle.cancel_unless_deploying(tx, build.id, "a newer push")
    return verdict


def start_build(tx: Transaction, origin: Origin, event: Event, queue_limit: int) -> Verdict:
    trigger = Trigger(
        origin.source if origin.source in ("cron", "poll") else "webhook", event.sender and event.sender[:100]
    )
    request = BuildRequest.model_construct(ref=event.ref, commit=event.commit, parameters=event.parameters)
    try:
        task = enqueue_triggered(tx, origin.project_id, request, event.head, trigger, queue_limit)
    except (Conflict, Invalid) as refusal:
        return Verdict("refused", str(refusal)[:2000])
    deploys = f", which deploys to {task.environment}" if task.environment else ""
    return Verdict("queued", f"Queued {'' if task.trusted else 'untrusted '}build #{task.number}{deploys}.", task.id)
