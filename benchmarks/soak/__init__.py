"""A whole competition on loopback, while its parts are killed and its services fail.

`prism up` runs on a real PostgreSQL, and 256 hotkeys send signed entries at once. Some first send
broken ZIPs or a rival's bytes, some send two patches together, and some send a renamed clone. Three
forge their results, two bring a wrong key, and one loses its pods until its entry fails. A miner
whose entry fails sends it again.

Lium, Verda and the gateway are the tests' stand-ins. No miner's pod trains: it replays a real run
that was recorded at the start. The best claims are really trained again, on a real sshd.

Every 4 to 14 s a fault strikes, in a seeded order. It is a `kill -9` of the API, the daemon, the
code server, one run or PostgreSQL; a provider that refuses, loses an answer or loses a pod; or a
gateway that fails. Once in each soak the artifact disk fills, the audit box is lost during a job,
the gateway is away for two epochs, and it refuses one leaf for good. Timing is not seeded.

`promises.py` and `memory.py` say what must hold afterwards. Read `run.py` first.

The soak runs for minutes on one machine, so a slow leak would pass, and the host never loses power.
It scores by G2 under `wta`, in one round, with the offline reviewer and no rate limits. Its loss
margin is 1, because each of the many equal claims would otherwise be verified.
"""
