# docker build -f Containerfile -t ambit-replay .
# docs/install.md says how a container gets a sandbox. BASE may be any Debian 12 or later.
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS system
RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap ca-certificates git python3 \
    && rm -rf /var/lib/apt/lists/*

FROM system AS build
RUN apt-get update && apt-get install --yes --no-install-recommends python3-venv
COPY pyproject.toml README.md LICENSE /source/
COPY ambit_replay /source/ambit_replay
RUN python3 -m venv /opt/ambit-replay && /opt/ambit-replay/bin/pip install --no-cache-dir /source

FROM system
COPY --from=build /opt/ambit-replay /opt/ambit-replay
# Anyone may write to the folders, so that `--user` can name the owner of a mounted one.
RUN ln -s /opt/ambit-replay/bin/ambit-replay /usr/local/bin/ \
    && useradd --uid 1000 --home-dir /data replay \
    && install -d -m 1777 /data /work
ENV HOME=/data AMBIT_REPLAY_HOME=/data/home AMBIT_REPLAY_CACHE=/data/cache
USER 1000
WORKDIR /work
ENTRYPOINT ["ambit-replay"]
CMD ["--help"]
