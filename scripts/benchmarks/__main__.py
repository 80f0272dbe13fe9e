import contextlib
import io
import os
import platform
import tempfile
from pathlib import Path

import click

from scripts.benchmarks.cases import CASES
from scripts.benchmarks.measure import forget_peaks
from tests.support.mysql import MysqlServer
from tests.support.site import Site


@click.command()
@click.option("--database", "databases", type=click.Choice(["sqlite", "mysql"]), multiple=True, help="[default: both]")
@click.argument("names", nargs=-1, type=click.Choice(list(CASES)))
def main(databases: tuple[str, ...], names: tuple[str, ...]) -> None:
    """Run the named cases, or all. Each gets a new installation, and checks its result."""
    click.echo(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    for database in databases or ("sqlite", "mysql"):
        with contextlib.ExitStack() as stack:
            server = None
            if database == "mysql":
                server = MysqlServer(Path(stack.enter_context(tempfile.TemporaryDirectory())))
                stack.callback(server.stop)
            click.echo(f"\n{server.execute('SELECT VERSION()')[0][0] if server else 'SQLite'}")
            for name in names or CASES:
                run_case(name, server.new_database() if server else "sqlite:///data/cicd.db")


def run_case(name: str, database_url: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        site = Site(Path(folder), database_url)
        try:
            site.start()
            forget_peaks(site.manager)  # hashing the password took 32 MB, which would hide any growth
            for label, figure in CASES[name](site):
                click.echo(f"  {label:<52}{figure}")
        finally:
            with contextlib.redirect_stdout(io.StringIO()):
                site.close()


main(prog_name="scripts/bench")
