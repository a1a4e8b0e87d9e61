# Lets bubblewrap make a jail inside the master's container, for PRISM_COMPUTE=local or `prism eval`:
#
#   docker compose -f compose.yaml -f compose.jail.yaml up -d
#
# Docker's defaults refuse it a user namespace, mounts and a new /proc. This lifts those three
# guards from the whole container. It still runs as no root and with no capabilities.
services:
  prism:
    security_opt: [seccomp=unconfined, apparmor=unconfined, systempaths=unconfined]
