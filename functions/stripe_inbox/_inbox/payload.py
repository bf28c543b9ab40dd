"""Bodies are stored compressed, and come back byte for byte."""

import zlib
from pathlib import Path

MAX_BODY_BYTES = 2 * 1024 * 1024
# A DynamoDB item holds 400 KB; the rest is room for the row's records.
MAX_COMPRESSED_BYTES = 300 * 1024

# Stripe's field names, laid out as Stripe sends them. DynamoDB bills each write of a row by the
# started KB, and most of an event is these names.
# Permanent: a body opens only with the very bytes that it was compressed with. The file is read
# as text, so that a checkout with other line endings gives the same ones.
DICTIONARY = Path(__file__).with_name("payload_dictionary.txt").read_text("ascii").encode()

_PRIMED = zlib.compressobj(zdict=DICTIONARY)  # a copy is quicker than indexing it again


def compress(body: bytes) -> bytes:
    compressor = _PRIMED.copy()
    return compressor.compress(body) + compressor.flush()


def decompress(stored: bytes) -> bytes:
    """Open a stored body, whether it was compressed with the dictionary or with plain zlib."""
    decompressor = zlib.decompressobj(zdict=DICTIONARY)
    body = decompressor.decompress(stored)
    if not decompressor.eof:
        raise zlib.error("The stored body is cut short.")
    return body
