"""The jail for hosts that refuse namespaces. Read `jail.py` first.

Each jail runs as a fresh user, under a seccomp filter and, where the kernel has it, Landlock. The
socket broker lets it connect only to itself, and the reaper removes its processes and files. The
jail shares the host's file system, so each start checks that its user cannot read a secret.

It is weaker than bubblewrap. It sees the host's processes, its disk limit is only polled, refused
calls leave no trace, and jails that run at the same time can talk through `/dev/shm`.

Import nothing here: `confine` and `reaper` run without site-packages.

Without Landlock, the jail reads whatever any user may read. Each phase then refuses to run if any
user may write a file, or a folder without the sticky bit, since a jail could leave a message there.
Even with Landlock, the jail can list the host's network interfaces and see the sizes and times of
files in open folders, and a process of the host can connect to its listeners. Keep Python outside
`/root`, and the run on the file system of `/var/tmp`, or each jail starts by copying them.
"""
