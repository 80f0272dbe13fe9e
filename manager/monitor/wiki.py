from manager.web.services import Services


def mirror_to_wiki(leader: Services) -> None:
    pass
