"""A throwaway authority, which only the benchmark's Lambdas trust, and TLS before the emulator."""

import asyncio
import ssl
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

import certifi

HOST = "127.0.0.1"

_CONFIG = f"""
[req]
distinguished_name = name
[name]
[authority]
basicConstraints = critical, CA:true
keyUsage = keyCertSign
subjectKeyIdentifier = hash
[server]
subjectAltName = IP:{HOST}
authorityKeyIdentifier = keyid
"""


@dataclass(frozen=True)
class Certificates:
    folder: Path

    @classmethod
    def create(cls, folder: Path) -> Self:
        folder.mkdir()
        (folder / "config").write_text(_CONFIG)
        request = "req -config config -newkey rsa:2048 -nodes"
        for command in (
            f"{request} -x509 -extensions authority -subj /CN=benchmark -keyout ca.key -out ca",
            f"{request} -subj /CN={HOST} -keyout server.key -out request",
            "x509 -req -in request -CA ca -CAkey ca.key -set_serial 1 -sha256 -extfile config "
            "-extensions server -out server",
        ):
            subprocess.run(
                ["openssl", *command.split()], cwd=folder, check=True, capture_output=True
            )
        # With the usual roots, since reading those is most of the cost of a first connection.
        (folder / "trusted").write_text(certifi.contents() + (folder / "ca").read_text())
        return cls(folder)

    @property
    def trusted(self) -> str:
        return str(self.folder / "trusted")

    def for_a_server(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.folder / "server", self.folder / "server.key")
        return context


@contextmanager
def terminator(certificates: Certificates, url: str) -> Iterator[str]:
    """Yield an https address for `url`, served by a process of its own."""
    command = [sys.executable, "-P", __file__, str(certificates.folder), str(urlsplit(url).port)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdout
        yield f"https://{HOST}:{int(child.stdout.readline())}"


async def _serve(certificates: Certificates, port: int) -> None:
    async def pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            while data := await reader.read(2**16):
                writer.write(data)
                await writer.drain()
        writer.close()

    async def join(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        replies, requests = await asyncio.open_connection(HOST, port)
        with suppress(asyncio.CancelledError):
            await asyncio.gather(pump(reader, requests), pump(replies, writer))

    server = await asyncio.start_server(join, HOST, 0, ssl=certificates.for_a_server())
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)  # until the parent ends


if __name__ == "__main__":
    asyncio.run(_serve(Certificates(Path(sys.argv[1])), int(sys.argv[2])))
