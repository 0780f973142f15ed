"""`zmr`."""

import sys
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import click
from msgspec import json

from zmr import home, membership
from zmr.cli import common
from zmr.client.detached import attach
from zmr.client.fleet import connect, given
from zmr.errors import Error
from zmr.net import credentials
from zmr.protocol.messages import AdminAction, Role
from zmr.text import one_line


@click.group(context_settings=common.SETTINGS)
@common.version
def main() -> None:
    """See and manage a fleet. `zmr-broker` and `zmr-worker` run one."""


command = main.command(cls=common.Command)


@command
@click.argument("role", type=click.Choice([role.value for role in Role]))
@click.option(
    "--new", is_flag=True, help="Replace the token first, so that the old one is refused."
)
def token(role: str, new: bool) -> None:
    """Print a token. Run this on the broker's machine."""
    joined = map(credentials.find, [home.client(), *home.state().glob("workers/*")])
    if not home.broker().is_dir() and any(stored and stored.has_a_fleet for stored in joined):
        raise Error("this machine joined another's fleet; run this on the broker's machine")
    with closing(membership.broker_state()) as state:
        if new and (home.state() / "standby").is_dir():
            raise Error("this is a standby; replace tokens on the first broker's machine")
        if not (state.address().port or state.members()) and sys.stderr.isatty():
            click.echo("No broker has run here yet: this token is for the one that will.", err=True)
        if new:
            state.replace_token(Role(role))
        click.echo(state.token(Role(role)).text())


@command
@click.argument("token")
@common.broker
def login(token: str, broker: str | None) -> None:
    """Make a fleet this machine's default. TOKEN is from `zmr token client`."""
    if (checked := membership.find_token(Role.CLIENT, token.strip() or "-", None)) is not None:
        stored = credentials.load(home.client())
        stored.token = checked.text()
        stored.broker = membership.parse_address(broker) if broker else None
        credentials.save(home.client(), stored)
        click.echo("Jobs from this machine now run on the fleet.")


@command
def logout() -> None:
    """Forget the fleet, so that jobs run on this machine again."""
    if stored := credentials.find(home.client()):
        stored.token = ""
        stored.broker = None
        stored.standbys = []
        credentials.save(home.client(), stored)
    if given():
        click.echo(
            "Jobs still go to a fleet, for a broker runs here, or ZMR_TOKEN or ZMR_BROKER is set."
        )


@command
@click.argument("job", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print every fact, as JSON.")
def status(job: str | None, as_json: bool) -> None:
    """Show the workers and the jobs, or all about one job, given its name or id."""
    from zmr.status import terminal

    with connect() as cluster:
        fleet = cluster.status(job or "")
    chosen = next((each for each in fleet.jobs if each.timeline is not None), None)
    if job and not chosen:
        why = "the keeper doesn't answer" if fleet.keeper_is_away else "see `zmr status`"
        raise Error(f"the broker knows no job {job!r}; {why}")
    if as_json:
        click.echo(json.format(json.encode(fleet)))
    elif chosen:
        terminal.show_job(chosen, fleet)
    else:
        terminal.show_fleet(fleet)


@command
@click.argument("worker")
@click.option("--share", metavar="NAME", help="Only forget this share, which it has stopped.")
def remove(worker: str, share: str | None) -> None:
    """Cut a worker off for good, and forget its shares."""
    if share == "":
        raise ValueError("--share takes the name of a share")
    with connect() as fleet:
        fleet.ask(AdminAction.REMOVE, worker, share or "")
    if not share:
        click.echo(f"Removed. If its token may be in other hands: zmr token {Role.WORKER} --new")


@command
@click.argument("job")
def cancel(job: str) -> None:
    """Cancel a running job, or remove a detached one with its result."""
    with connect() as fleet:
        if any(each.is_kept and job in (each.id, each.name) for each in fleet.status().jobs):
            attach(job, fleet).cancel()
        else:
            fleet.ask(AdminAction.CANCEL, job)


@command
@click.argument("job")
@click.option("--so-far", is_flag=True, help="Don't wait for the cars that have yet to answer.")
@click.option(
    "--out",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write it as .csv, .jsonl or .parquet.",
)
def result(job: str, so_far: bool, out: Path | None) -> None:
    """Show the result of a detached job, given its name or id."""
    from zmr.cli import results

    write = results.writer(out)
    with connect() as fleet:
        attached = attach(job, fleet)
        answer = attached.so_far() if so_far else attached.result()
    write(answer)
    for note in results.left_out(answer):
        click.echo(note, err=True)


@command
@click.argument("job")
def refresh(job: str) -> None:
    """Ask every car of a detached job to bring its answer up to date."""
    with connect() as fleet:
        attach(job, fleet).refresh()


@command
@click.argument("path", required=False, metavar="[fleet://SHARE[/PATTERN]]")
@click.option("--json", "as_json", is_flag=True, help="Print it as JSON.")
def ls(path: str | None, as_json: bool) -> None:
    """List the shares, or the files that match on the cars that are on."""
    from zmr.cli import shares

    with connect() as fleet:
        if path is None:
            shares.show_shares(fleet, as_json=as_json)
        else:
            shares.show_files(fleet, path, as_json=as_json)


@command
@click.option("--port", metavar="N", type=common.PORT, help="On loopback.  [default: 7469]")
def dashboard(port: int | None) -> None:
    """Serve the status page on this machine, with records and errors, until Ctrl-C."""
    from zmr.status.web import Page, secret_path

    with connect() as fleet:
        fetch = partial(fleet.ask, AdminAction.STATUS)
        fetch()
        token = membership.find_token(Role.CLIENT, None, credentials.find(home.client()))
        assert token  # The connection has found it.
        page = Page(fetch, port, client_token=lambda: token.secret, served_by="zmr dashboard")
        with page, suppress(KeyboardInterrupt):
            click.echo(page.url + secret_path(token.secret))
            page.serve_forever()


@command
def doctor() -> None:
    """Check this machine and its fleet, and say how to fix what is wrong."""
    from zmr.cli.doctor import FAIL, examine

    failed = False
    for mark, topic, finding in examine():
        colour = {"ok": "green", FAIL: "red"}.get(mark, "yellow")
        click.echo(f"{click.style(f'{mark:<4}', colour)}  {topic:<9}  {one_line(finding, 4000)}")
        failed |= mark == FAIL
    sys.exit(failed)
