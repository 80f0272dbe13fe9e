"""Run as a program, because cryptography would stay a sixth of an idle agent's memory.

With an algorithm it makes a private key, and without it reads one from standard input. It prints the public key's
line, and then any new private key.
"""

import sys

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519, rsa


def main(algorithm: str | None = None) -> None:
    private: serialization.SSHPrivateKeyTypes
    if algorithm:
        private = (
            ed25519.Ed25519PrivateKey.generate()
            if algorithm == "ssh-ed25519"
            else rsa.generate_private_key(65537, 4096)
        )
    else:
        private = serialization.load_ssh_private_key(sys.stdin.buffer.read(), None, unsafe_skip_rsa_key_validation=True)
    print(
        private.public_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH).decode()
    )
    if algorithm:
        encoding = serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
        print(private.private_bytes(*encoding).decode(), end="")


if __name__ == "__main__":
    main(*sys.argv[1:])
