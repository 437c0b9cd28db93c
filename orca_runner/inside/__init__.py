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
