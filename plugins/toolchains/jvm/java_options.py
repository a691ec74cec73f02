"""Runs in an image that is being built. A JVM reads neither $SSL_CERT_FILE nor $HTTPS_PROXY, so this prints both."""

import hashlib
import os
import re
import ssl
import struct
from pathlib import Path
from urllib.parse import urlsplit

STORE, PASSWORD = "/tmp/trusted.jks", "changeit"


def _text(text: str) -> bytes:
    return struct.pack(">H", len(text)) + text.encode()


def write_store() -> None:
    """In the JKS format. keytool would take half a second for each certificate."""
    bundle = Path(os.environ["SSL_CERT_FILE"]).read_text(errors="replace")
    found = sorted(set(re.findall("(?s)-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", bundle)))
    body = struct.pack(">III", 0xFEEDFEED, 2, len(found))
    for number, certificate in enumerate(map(ssl.PEM_cert_to_DER_cert, found)):
        body += struct.pack(">I", 2) + _text(str(number)) + bytes(8) + _text("X.509")
        body += struct.pack(">I", len(certificate)) + certificate
    Path(STORE).write_bytes(body + hashlib.sha1(PASSWORD.encode("utf-16-be") + b"Mighty Aphrodite" + body).digest())


def main() -> None:
    write_store()
    options = {"javax.net.ssl.trustStore": STORE, "javax.net.ssl.trustStorePassword": PASSWORD}
    for scheme in ("http", "https"):
        proxy = urlsplit(os.environ.get(f"{scheme}_proxy", ""))
        if proxy.hostname:
            spared = os.environ.get("no_proxy", "localhost").replace(" ", "").split(",")
            options[f"{scheme}.proxyHost"], options[f"{scheme}.proxyPort"] = proxy.hostname, str(proxy.port or 80)
            options["http.nonProxyHosts"] = "|".join(f"*{name}" for name in spared)
            options["aether.connector.http.useSystemProperties"] = "true"
    print(*(f"-D{name}={value}" for name, value in options.items()))


if __name__ == "__main__":
    main()
