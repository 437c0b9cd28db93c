# Common tools for an agent to work with. BASE is Debian 13 or later, or an image that is built on it.
ARG BASE=python:3.14-slim-trixie
FROM ${BASE}

RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
      bash ca-certificates curl g++ git jq less make patch procps ripgrep unzip xz-utils \
      $(command -v python3 >/dev/null || echo python3 python3-pip python3-venv) \
      $(command -v npm >/dev/null || echo nodejs npm) \
 && rm -rf /var/lib/apt/lists/*

ENV LANG=C.UTF-8 SHELL=/bin/bash
