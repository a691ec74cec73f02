"""One hash of JSON. Stored ids and the assignment of live traffic depend on its values, so they must not change."""

import hashlib
import json


def json_digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
