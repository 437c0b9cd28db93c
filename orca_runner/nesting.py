"""How deep a JSON value may be. Parsers take more levels than the code that walks their result."""

# Of bodies, tool arguments and MCP messages. Python allows 1,000 calls, and some walks make two for a level.
MAX_LEVELS = 400


def is_deeper(value: object, levels: int) -> bool:
    """Whether it has more than `levels` of arrays and objects, one within another."""
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(levels):
        if not level:
            return False
        level = [
            item
            for holder in level
            for item in (holder.values() if isinstance(holder, dict) else holder)
            if type(item) is dict or type(item) is list
        ]
    return bool(level)
