# A pod's image, with everything that the bootstrap would otherwise install on rented time.
#
#   docker build -f deploy/pod.Dockerfile -t REGISTRY/prism-pod .
#
# It holds no harness: each run brings its own.
FROM nvidia/cuda:13.0.2-cudnn-devel-ubuntu24.04

RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      bubblewrap util-linux strace libseccomp2 openssh-server ca-certificates \
      build-essential git python3 python3-dev python3-pip \
 && rm -rf /var/lib/apt/lists/* /etc/ssh/ssh_host_*

# Into the system's Python, which is the one that both an SSH command and a jail find.
COPY constraints.txt /tmp/constraints.txt
RUN python3 -m pip install --break-system-packages --no-cache-dir -c /tmp/constraints.txt \
      --ignore-installed torch accelerate kernels ninja numpy nvidia-ml-py psutil pyarrow pydantic safetensors \
      setuptools tokenizers datasets flashoptim megatron-fsdp \
      'mistral-common[audio,hf-hub,sentencepiece]' mlflow pybind11 pyyaml tiktoken torchao \
      torchdata transformers wandb
# Its PyTorch part is compiled here, against that torch.
RUN python3 -m pip install --break-system-packages --no-cache-dir -c /tmp/constraints.txt \
      --no-build-isolation 'transformer-engine[core-cu13,pytorch]==2.21.0'

# Lium passes the renter's public key as the argument. Each pod makes its own host keys.
RUN printf '%s\n' \
      '#!/bin/sh' \
      'set -e' \
      'mkdir -p /run/sshd' \
      'install -d -m 700 /root/.ssh' \
      '[ $# = 0 ] || printf "%s\n" "$*" >>/root/.ssh/authorized_keys' \
      'ssh-keygen -A' \
      'touch /root/container_ready' \
      'exec /usr/sbin/sshd -D -e -o PasswordAuthentication=no' \
      >/usr/local/bin/prism-pod-entrypoint \
 && chmod 755 /usr/local/bin/prism-pod-entrypoint

EXPOSE 22
CMD ["/usr/local/bin/prism-pod-entrypoint"]
