from manager.web.services import Services


class Sender:
    def send_due(self, leader: Services) -> None:
        """Starts sending what is due, and does not wait for it."""


def forget_old_messages(leader: Services) -> None:
    pass
