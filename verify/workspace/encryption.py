"""AES-GCM, for what a task leaves on disk. The library is imported on first use, as only workspace routes need it."""

import os

NONCE_BYTES = 12


def encrypt(key: bytes, data: bytes, label: bytes = b"") -> bytes:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    nonce = os.urandom(NONCE_BYTES)
    return nonce + AESGCM(key).encrypt(nonce, data, label)


def decrypt(key: bytes, encrypted: bytes, label: bytes = b"") -> bytes | None:
    """None if it is damaged, or was encrypted with another key or label."""
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    try:
        return AESGCM(key).decrypt(encrypted[:NONCE_BYTES], encrypted[NONCE_BYTES:], label)
    except (InvalidTag, ValueError):
        return None
