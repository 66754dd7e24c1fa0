# docker build --tag wicket .
# With the npm and PyPI servers of FOLDER/wicket.yaml and FOLDER/wicket.lock, add: --build-context config=FOLDER
ARG PYTHON_IMAGE=python:3.11-slim-bookworm
ARG NODE_IMAGE=node:22-bookworm-slim

FROM ${NODE_IMAGE} AS node

FROM scratch AS config
COPY config/container/ /

FROM ${PYTHON_IMAGE} AS base
# tini reaps the processes that servers leave behind.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap git tini \
    && rm -rf /var/lib/apt/lists/*
COPY --from=node /usr/local/bin/node /usr/local/bin/node
COPY --from=node /usr/local/lib/node_modules/npm /usr/local/lib/node_modules/npm
RUN ln -s ../lib/node_modules/npm/bin/npm-cli.js /usr/local/bin/npm \
    && ln -s ../lib/node_modules/npm/bin/npx-cli.js /usr/local/bin/npx
ENV PATH=/opt/wicket/venv/bin:$PATH \
    WICKET_PACKAGE_DIR=/opt/wicket/packages

FROM base AS build
ARG PIP_INDEX_URL
ARG NPM_CONFIG_REGISTRY
WORKDIR /build/source
COPY pyproject.toml constraints.txt README.md ./
COPY gateway gateway
# uv is one of Wicket's dependencies.
RUN python -m venv /opt/wicket/venv \
    && /opt/wicket/venv/bin/pip install --no-cache-dir --constraint constraints.txt '.[cluster]'
# Mounted, so that neither the configuration nor a .env beside it ends up in a layer.
RUN --mount=type=bind,from=config,target=/build/config \
    mkdir /opt/wicket/packages && wicket install --config /build/config/wicket.yaml

FROM base
RUN groupadd --gid 10001 wicket \
    && useradd --uid 10001 --gid 10001 --home-dir /tmp --no-create-home --no-log-init wicket \
    && install --directory --owner 10001 --group 10001 /var/lib/wicket
# Owned by root, so that no server can change the gateway's code or another server's.
COPY --from=build /opt/wicket /opt/wicket
ENV HOME=/tmp \
    WICKET_CONFIG=/etc/wicket/wicket.yaml \
    WICKET_LISTEN=0.0.0.0:8300 \
    WICKET_STATE_DIR=/var/lib/wicket/state
USER 10001:10001
EXPOSE 8300
ENTRYPOINT ["tini", "--", "wicket"]
CMD ["serve"]
