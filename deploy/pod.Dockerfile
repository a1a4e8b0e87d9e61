# A pod's image, with everything that the bootstrap would otherwise install on rented time.
#
#   docker build -f deploy/pod.Dockerfile -t REGISTRY/prism-pod .
#
# It holds no harness: each run brings its own.
FROM nvidia/cuda:13.0.2-devel-ubuntu24.04

RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      bubblewrap util-linux strace libseccomp2 openssh-server ca-certificates \
      build-essential ninja-build python3 python3-dev python3-pip \
 && rm -rf /var/lib/apt/lists/* /etc/ssh/ssh_host_*

# Into the system's Python, which is the one that both an SSH command and a jail find.
COPY constraints.txt /tmp/constraints.txt
RUN python3 -m pip install --break-system-packages --no-cache-dir -c /tmp/constraints.txt \
      numpy nvidia-ml-py psutil pyarrow pydantic safetensors tokenizers torch transformers

# Lium passes the renter's public key as the argument. Each pod makes its own host keys.
RUN printf '%s\n' \
      '#!/bin/sh' \
      'set -e' \
      'mkdir -p /run/sshd' \
      'install -d -m 700 /root/.ssh' \
      '[ $# = 0 ] || printf "%s\n" "$*" >>/root/.ssh/authorized_keys' \
      'ssh-keygen -A' \
      'exec /usr/sbin/sshd -D -e -o PasswordAuthentication=no' \
      >/usr/local/bin/prism-pod-entrypoint \
 && chmod 755 /usr/local/bin/prism-pod-entrypoint

EXPOSE 22
CMD ["/usr/local/bin/prism-pod-entrypoint"]
