"""Each cost of orca beside its peer's, in one run. Start it with sandbox/bench."""

import argparse

from tests.bench import bundles, commands, forks, proxy, scale, snapshots, start_up

GROUPS = {
    module.__name__.rpartition(".")[2]: module
    for module in (proxy, snapshots, start_up, forks, bundles, commands, scale)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(GROUPS)}; by default all")
    groups = [GROUPS[name] for name in parser.parse_args().groups or GROUPS]
    # The scale benchmark has a table of its own.
    if groups != [scale]:
        print("| Work | orca | Peer | Peer's | Ratio | Goal |\n|---|---|---|---|---|---|")
    for group in groups:
        group.rows()
