"""Real servers for the tests, which listen on loopback only."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from project import wait_until

SLURM_PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "unshare", "nsenter", "ip")
# A requeued job is held back for `cred_expire` seconds. Started sooner, it may be refused.
_SLURM_CONF = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={home}/munge.socket,cred_expire=15
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1
ReturnToService=2
MaxArraySize=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4 RealMemory=64000
PartitionName=main Nodes=localhost Default=YES State=UP GraceTime=60
PartitionName=urgent Nodes=localhost State=UP PriorityTier=2
PartitionName=hidden Nodes=localhost State=UP Hidden=YES
"""


@contextmanager
def _running(*command, log):
    with log.open("w") as file:
        process = subprocess.Popen(command, stdout=file, stderr=subprocess.STDOUT)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def slurm():
    """A one-node cluster in a network namespace that has only loopback.

    Yields the words that run a command beside it.
    """
    with ExitStack() as stack:
        # A socket's path must be short, and munge wants a folder that all may enter.
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        home.chmod(0o755)
        (home / "slurm.conf").write_text(_SLURM_CONF.format(home=home))
        (home / "munge.key").touch(0o600)
        (home / "munge.key").write_bytes(os.urandom(128))
        # Without a second address, the resolver finds none at all.
        setup = "hostname localhost; ip link set lo up; ip address add 127.0.0.2/8 dev lo"
        hold = f"{setup}; touch {home}/ready; exec sleep infinity"
        holder = stack.enter_context(
            _running("unshare", "--net", "--uts", "sh", "-ec", hold, log=home / "namespace.log")
        )
        wait_until((home / "ready").exists, 30)
        prefix = ("nsenter", f"--target={holder.pid}", "--net", "--uts")
        prefix += ("env", f"SLURM_CONF={home}/slurm.conf")
        munge = [f"--{name}-file={home}/munge.{name}" for name in ("key", "pid", "seed")]
        munge += ["--foreground", "--force", f"--socket={home}/munge.socket"]
        stack.enter_context(_running("munged", *munge, log=home / "munged.log"))
        wait_until((home / "munge.socket").exists, 30)
        for daemon in ("slurmctld", "slurmd"):
            stack.enter_context(_running(*prefix, daemon, "-D", log=home / f"{daemon}.log"))

        def says(*command):
            return subprocess.run([*prefix, *command], capture_output=True, text=True).stdout

        wait_until(lambda: "idle\n" in says("sinfo", "--noheader", "--format=%t"), 60)
        try:
            yield prefix
        finally:
            says("scancel", "--user=root")
            wait_until(lambda: not says("squeue", "--noheader"), 90)


def _free_ports(count):
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


@contextmanager
def s3(home):
    """SeaweedFS with a bucket `results`. Yields the options of a DVC remote."""
    home.mkdir()
    names = [f"{s}.port{k}" for s in ("s3", "master", "volume", "filer") for k in ("", ".grpc")]
    ports = dict(zip(names, _free_ports(len(names)), strict=True))
    keys = [{"accessKey": "test", "secretKey": "test"}]
    identity = {"name": "test", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
    (home / "s3.json").write_text(json.dumps({"identities": [identity]}))
    flags = ports | dict.fromkeys(["ip", "ip.bind", "s3.ip.bind"], "127.0.0.1")
    flags |= {"dir": home, "s3": "true", "s3.config": home / "s3.json", "s3.port.iceberg": 0}
    flags |= {"master.telemetry": "false", "master.volumeSizeLimitMB": 64, "volume.max": 30}
    url = f"http://127.0.0.1:{ports['s3.port']}"
    command = [f"-{flag}={value}" for flag, value in flags.items()]
    with _running("weed", "server", *command, log=home / "log"):

        def listening():
            with socket.socket() as client:
                return not client.connect_ex(("127.0.0.1", ports["s3.port"]))

        wait_until(listening, 120)
        make = (
            f"s3fs.S3FileSystem(endpoint_url='{url}', key='test', secret='test').mkdir('results')"
        )
        offline = os.environ | {"AWS_EC2_METADATA_DISABLED": "true", "NO_PROXY": "127.0.0.1"}
        subprocess.run([sys.executable, "-c", f"import s3fs; {make}"], check=True, env=offline)
        yield {"endpointurl": url, "access_key_id": "test", "secret_access_key": "test"}
