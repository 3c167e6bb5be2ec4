"""The one certificate that all servers of a store show, and demand of each other.

It is kept in the store with its key, so exactly those who can read the store can be a peer.
"""

import ssl
from datetime import UTC, datetime
from tempfile import NamedTemporaryFile
from typing import NamedTuple

import trio

from yukta.store import Store

_ENTRY = ("server", "peer certificate")


class Contexts(NamedTuple):
    server: ssl.SSLContext
    client: ssl.SSLContext


async def load_contexts(store: Store) -> Contexts:
    async with store.locks.take(_ENTRY):
        if not (pem := await store.entries.get(*_ENTRY)):
            pem = await trio.to_thread.run_sync(_new_certificate)
            store.entries.put(*_ENTRY, pem)
            await store.confirm()
    return await trio.to_thread.run_sync(_contexts, pem)


def _contexts(pem: str) -> Contexts:
    contexts = Contexts(*map(ssl.SSLContext, (ssl.PROTOCOL_TLS_SERVER, ssl.PROTOCOL_TLS_CLIENT)))
    with NamedTemporaryFile("w") as file:  # The `ssl` module reads a key only from a file.
        file.write(pem)
        file.flush()
        for context in contexts:
            context.minimum_version = ssl.TLSVersion.TLSv1_3
            context.check_hostname, context.verify_mode = False, ssl.CERT_REQUIRED
            context.load_cert_chain(file.name)
            context.load_verify_locations(file.name)
    contexts.server.num_tickets = 0
    return contexts


def _new_certificate() -> str:
    # It is slow to import, and needed once in the life of a store.
    from cryptography import x509
    from cryptography.hazmat.primitives import serialization as formats
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    key, name = Ed25519PrivateKey.generate(), x509.Name.from_rfc4514_string("CN=yukta")
    certificate = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=datetime(2000, 1, 1, tzinfo=UTC),
        not_valid_after=datetime(9999, 12, 31, tzinfo=UTC),
    ).sign(key, None)
    pem = formats.Encoding.PEM
    private = key.private_bytes(pem, formats.PrivateFormat.PKCS8, formats.NoEncryption())
    return (certificate.public_bytes(pem) + private).decode()
