# orca itself, on any BASE that has apt, and Python 3.14 or later as python3.
# `orca image build` supplies the context: requirements.txt, and in site/ the very code that it runs.
ARG BASE=python:3.14-slim-trixie
FROM ${BASE}

USER root
RUN python3 -c 'import sys; sys.exit(sys.version_info < (3, 14))' \
 || (echo 'orca needs Python 3.14 or later as python3; give a --base that has it' >&2; exit 1)
RUN (python3 -c 'import ensurepip' && command -v git) >/dev/null 2>&1 \
 || (apt-get update \
     && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends ca-certificates git python3-venv \
     && rm -rf /var/lib/apt/lists/*)

COPY requirements.txt /opt/orca-runner/
RUN python3 -m venv /opt/orca-runner \
 && /opt/orca-runner/bin/pip install --no-cache-dir --requirement /opt/orca-runner/requirements.txt

COPY site /opt/orca-runner/site
# A new volume at /orca takes this mode, so that any user can keep a run in it.
RUN cd /opt/orca-runner \
 && echo "$PWD/site" >"$(echo lib/python3*/site-packages)/orca.pth" \
 && bin/python -m compileall -q site \
 && printf '#!/opt/orca-runner/bin/python -I\nfrom %s import main\nmain()\n' orca_runner.cli.main >/usr/local/bin/orca \
 && printf '#!/opt/orca-runner/bin/python -I\nfrom %s import main\nmain()\n' orca_runner.runtimes.far.outpost >/usr/local/bin/orca-outpost \
 && chmod 755 /usr/local/bin/orca /usr/local/bin/orca-outpost \
 && mkdir -p -m 1777 /orca

# Where this container is itself the sandbox, /root must be free for a run that root recorded.
RUN find /root -mindepth 1 -delete && mkdir -p -m 700 /var/lib/orca
ENV HOME=/var/lib/orca
