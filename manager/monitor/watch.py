from manager.web.services import Services


def watch_runners(leader: Services) -> None:
    pass
