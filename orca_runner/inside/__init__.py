"""What runs inside the sandbox, from a copy of this folder. Standard library and relative imports only."""

# Where the sandbox has that copy, and the pipes and sockets that lead to the sidecar.
FOLDER = "/opt/orca/taps"
SHELL_PIPE, SPAN_PIPE, MCP_SOCKET = "shells", "spans", "mcp.sock"
# Where this file is, commands wait for the agent: see `pacing`.
PACE = "pace"
# Holds `spans.py` as a `sitecustomize`, and nothing else.
SITE = "site"
# What an agent's configuration runs in place of a stdio server, with its name and its command.
MCP_STAND_IN = f"{FOLDER}/mcp"
MCP_MESSAGE_LIMIT = 32 << 20

# Where the sandbox has the certificate of the run's authority, and the variables that lead programs to it.
TLS_FOLDER = "/opt/orca/tls"
# These add to a program's own roots.
_EXTRA = ("NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE")
# These replace them, so their file has the public roots too.
_BUNDLE = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT"),
    *("CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE", "DENO_CERT", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"),
)
TLS_VARIABLES = dict.fromkeys(_EXTRA, f"{TLS_FOLDER}/authority.pem")
TLS_VARIABLES |= dict.fromkeys(_BUNDLE, f"{TLS_FOLDER}/bundle.pem")
