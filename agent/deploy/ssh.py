"""A shell on a target, over SSH. fabric is imported on first use: most agents' work never needs it."""

import io
import select
import shlex
import socket
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from shared.landing.feeder import Feeder
from shared.landing.messages import HostKeyReport, HostKeyVerdict
from shared.protocol import SshHop, Vault
from shared.runner.client import retry
from shared.runner.job import Context, Failure, credential_from

_CONNECT_SECONDS = 20
_SILENCE_SECONDS = 60
_READ_BYTES = 1 << 16
_PACKET_BYTES = 32_000


class _QuickSocket(socket.socket):
    """sshd holds a small packet back until the one before is acknowledged, which Linux would delay by 40 ms."""

    def recv(self, size: int, flags: int = 0) -> bytes:
        self.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        return super().recv(size, flags)


class SshShell:
    is_remote = True

    def __init__(self, context: Context) -> None:
        self._context = context
        self._connections: list[Any] = []

    @property
    def is_connected(self) -> bool:
        return bool(self._connections) and all(connection.is_connected for connection in self._connections)

    def connect(self, hops: Sequence[SshHop], vault: Vault) -> None:
        """Through each jump host in turn. The last hop is the target."""
        self.close()
        for hop in hops:
            self._connect_hop(hop, vault)

    def close(self) -> None:
        while self._connections:
            self._connections.pop().client.close()

    def _connect_hop(self, hop: SshHop, vault: Vault) -> None:
        import fabric
        import paramiko

        place = f"{hop.user}@{hop.host}:{hop.port}"
        secret = credential_from(vault, hop.credential).value
        login: dict[str, Any] = {"pkey": _private_key(secret)} if hop.uses_key else {"password": secret}
        login |= {"allow_agent": False, "look_for_keys": False, "banner_timeout": _CONNECT_SECONDS}
        login["transport_factory"] = _transport
        # With a config of its own, fabric reads nothing of ~/.ssh, which a step could have written.
        config = fabric.Config(ssh_config=paramiko.SSHConfig(), lazy=True)
        try:
            login["sock"] = self._open_socket(hop)
            connection = fabric.Connection(
                hop.host, hop.user, hop.port, config, connect_timeout=_CONNECT_SECONDS, connect_kwargs=login
            )
            self._connections.append(connection)
            self._pin_host_key(connection.client, hop)
            connection.open()
            connection.transport.set_keepalive(15)
        except paramiko.BadHostKeyException as error:
            raise self._changed_key(hop, self._report_host_key(hop, error.key)) from None
        except paramiko.AuthenticationException:
            raise Failure(
                "ssh_auth_failed", f"{place} refused the credential. Check it, and the target's user."
            ) from None
        except (paramiko.SSHException, OSError, EOFError) as error:
            cause = getattr(error, "strerror", None) or str(error) or "the connection was closed"
            raise Failure("ssh_unreachable", f"Cannot connect to {place}: {cause}.") from None

    def _open_socket(self, hop: SshHop) -> Any:
        if self._connections:
            transport = self._connections[-1].transport
            return transport.open_channel(
                "direct-tcpip", (hop.host, hop.port), ("127.0.0.1", 0), timeout=_CONNECT_SECONDS
            )
        link = socket.create_connection((hop.host, hop.port), _CONNECT_SECONDS)
        if hasattr(socket, "TCP_QUICKACK"):
            link = _QuickSocket(fileno=link.detach())
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connects three times as fast
        if hasattr(socket, "TCP_USER_TIMEOUT"):  # a host that vanishes leaves our keep-alives unanswered
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _SILENCE_SECONDS * 1000)
        return link

    def _pin_host_key(self, client: Any, hop: SshHop) -> None:
        """fabric would accept any key. Both checks here come before the credential is sent."""
        import paramiko

        shell = self

        class FirstContact(paramiko.MissingHostKeyPolicy):
            def missing_host_key(self, client: Any, hostname: str, key: Any) -> None:
                if not (verdict := shell._report_host_key(hop, key)).accepted:
                    raise shell._changed_key(hop, verdict)

        client.set_missing_host_key_policy(FirstContact())
        name = hop.host if hop.port == 22 else f"[{hop.host}]:{hop.port}"
        if hop.host_key and (entry := paramiko.hostkeys.HostKeyEntry.from_line(f"{name} {hop.host_key}")):
            client.get_host_keys().add(name, entry.key.get_name(), entry.key)

    def _report_host_key(self, hop: SshHop, key: Any) -> HostKeyVerdict:
        client = self._context.client
        report = HostKeyReport(
            agent_id=client.agent_id, target_id=hop.target_id, key=f"{key.get_name()} {key.get_base64()}"
        )
        verdict = retry(
            lambda: client.post(f"commands/{self._context.command_id}/host-key", report, HostKeyVerdict),
            self._context.stop,
        )
        return verdict or HostKeyVerdict(accepted=False, fingerprint=key.fingerprint)

    def _changed_key(self, hop: SshHop, verdict: HostKeyVerdict) -> Failure:
        return Failure(
            "host_key_changed",
            f"The SSH host key of {hop.host} has changed, to {verdict.fingerprint}. If the host confirms that, "
            f"accept it with POST /api/targets/{hop.target_id}/host-key/accept.",
        )

    def run(
        self, command: Sequence[str], stdin: Iterable[bytes], write: Callable[[bytes], None], tick: Callable[[], None]
    ) -> str:
        """On a bare channel: fabric's own `run` sends its input a byte at a time."""
        import paramiko

        errors = b""
        try:
            with self._connections[-1].transport.open_session(timeout=_SILENCE_SECONDS) as channel:
                channel.exec_command(f"exec {shlex.join(command)}")
                feeder = Feeder(stdin, partial(_send, channel), channel.shutdown_write)
                while (
                    not (channel.eof_received or channel.closed) or channel.recv_ready() or channel.recv_stderr_ready()
                ):
                    select.select([channel], [], [], 0.1)
                    if channel.recv_ready():
                        write(channel.recv(_READ_BYTES))
                    if channel.recv_stderr_ready():
                        errors = (errors + channel.recv_stderr(_READ_BYTES))[-_READ_BYTES:]
                    tick()
                if not channel.eof_received:
                    raise EOFError
        except (paramiko.SSHException, OSError, EOFError):
            self.close()
            raise Failure("ssh_lost", "The SSH connection was lost.") from None
        feeder.finish()
        return errors.decode(errors="replace")


def _transport(*arguments: Any, **options: Any) -> Any:
    """Prefers GCM, which needs no separate MAC and so takes less of Python's time for each packet."""
    import paramiko

    transport = paramiko.Transport(*arguments, **options)
    security = transport.get_security_options()
    security.ciphers = sorted(security.ciphers, key=lambda name: "gcm" not in name)
    return transport


def _send(channel: Any, block: bytes) -> None:
    """sendall would copy the rest of the block for each packet."""
    offset = 0
    while offset < len(block):
        if not (sent := channel.send(block[offset : offset + _PACKET_BYTES])):
            raise EOFError
        offset += sent


def _private_key(text: str) -> Any:
    import paramiko

    for kind in (paramiko.Ed25519Key, paramiko.ECDSAKey, paramiko.RSAKey):
        with suppress(paramiko.SSHException, ValueError):
            return kind.from_private_key(io.StringIO(text))
    raise Failure("ssh_auth_failed", "The credential is not an Ed25519, ECDSA or RSA private key without a passphrase.")
