"""The generic webhook: JSON for a program."""

import hmac
import time

from manager.notifications.attempts import SENT, Outcome
from manager.notifications.letters import Letter
from manager.notifications.posting import encode, post
from manager.notifications.settings import ChannelSettings


def send_to_webhook(settings: ChannelSettings, letter: Letter) -> Outcome:
    """The id and the time are in the body, so the signature covers them."""
    proof = {"deliveryId": letter.delivery_id, "timestamp": int(time.time())}
    body = encode(proof | {"event": letter.event, "text": letter.text, "url": letter.link, "task": letter.task})
    headers = {"X-Cicd-Event": letter.event, "X-Cicd-Delivery": letter.delivery_id}
    if settings.secret:
        headers["X-Cicd-Signature"] = f"sha256={hmac.digest(settings.secret.encode(), body, 'sha256').hex()}"
    # What an unknown program answers may be anything, so only its status is kept.
    return post(str(settings.url), body, lambda reply: SENT if reply.ok else reply.refusal("The webhook"), headers)
