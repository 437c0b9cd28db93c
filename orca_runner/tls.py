"""How the certificates of upstreams and other hosts are checked."""

import ssl
from functools import cache


@cache
def trusting(ca_pem: str | None) -> ssl.SSLContext:
    """Without `ca_pem`, the system's roots."""
    # Bundles name their authorities in comments, in any alphabet; OpenSSL takes ASCII alone.
    context = ssl.create_default_context(cadata=ca_pem and ca_pem.encode("ascii", "ignore").decode())
    # Many a company's authority lacks extensions that only Python insists on, and the agent would accept it.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
