# The master: the API, Dagster and the `prism` command. See docs/deploy.md.
#
#   docker build -f deploy/Dockerfile -t prism .
FROM python:3.11-slim-bookworm

# git applies patches, the next four make and trace a jail, and netcat carries the UI out.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      git bubblewrap util-linux strace libseccomp2 netcat-openbsd curl ca-certificates tini \
 && rm -rf /var/lib/apt/lists/*

# A jail sees all of the virtual environment, so it lies apart from the state and the secrets.
ENV PATH=/opt/venv/bin:$PATH
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
COPY constraints.txt /tmp/constraints.txt
RUN python -m venv /opt/venv \
 && pip install --no-cache-dir -c /tmp/constraints.txt --no-deps --index-url "$TORCH_INDEX" torch
RUN --mount=type=bind,target=/src,rw \
    pip install --no-cache-dir -c /tmp/constraints.txt "/src[server,train,chain,celery]"

# The user's own folder is the volume, so the Hub's and Bittensor's caches last too.
# Dagster's Helm chart expects to write in /opt/dagster/dagster_home.
RUN groupadd --gid 65532 prism \
 && useradd --uid 65532 --gid 65532 --no-log-init --home-dir /var/lib/prism prism \
 && install -d -o prism -g prism -m 700 /var/lib/prism /opt/dagster/dagster_home
COPY deploy/stage /usr/local/bin/prism-stage
COPY deploy/dagster-daemon /opt/venv/bin/dagster-daemon
ENV PRISM_HOME=/var/lib/prism/home
USER 65532:65532
WORKDIR /var/lib/prism

EXPOSE 8092
# Examiners and runs outlive their parents, and something must reap them.
ENTRYPOINT ["tini", "--"]
CMD ["prism", "up", "--host", "0.0.0.0"]
