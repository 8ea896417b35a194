"""Debian's Slurm, with a node on each host of a cluster, and the controller on the first."""

import subprocess

from support import BUILD, environment, run, wait_for

FILES = (BUILD / "deps/slurm/files").resolve()

# Nothing outside the cluster can reach its network, so the daemons need no authentication.
CONFIGURATION = """\
ClusterName=test
SlurmctldHost=node0
SlurmUser=root
AuthType=auth/none
CredType=cred/none
PluginDir={plugins}
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
TmpFS={folder}/tmp-%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldLogFile={folder}/controller.log
SlurmdLogFile={folder}/%n.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/linear
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
KillWait=5
NodeName={nodes} CPUs=2
PartitionName=all Nodes=ALL Default=YES State=UP
"""


class Slurm:
    def __init__(self, cluster, folder):
        (plugins,) = FILES.glob("usr/lib/*/slurm-wlm")
        nodes = ",".join(host.name for host in cluster.hosts)
        configuration = folder / "slurm.conf"
        configuration.write_text(CONFIGURATION.format(plugins=plugins, folder=folder, nodes=nodes))
        self.head = cluster.head
        self.variables = {
            "SLURM_CONF": configuration,
            "LD_LIBRARY_PATH": plugins,
            "PATH": f"{FILES}/usr/bin:{environment()['PATH']}",
            "UCX_TLS": "tcp,self",
            "OMPI_MCA_pml": "ob1",
            "OMPI_MCA_btl": "self,tcp",
        }
        self.start(cluster.hosts[0], FILES / "usr/sbin/slurmctld-wlm")
        for host in cluster.hosts:
            (folder / f"tmp-{host.name}").mkdir()
            step_daemon = FILES / "usr/sbin/slurmstepd-wlm"
            self.start(host, FILES / "usr/sbin/slurmd-wlm", "-d", step_daemon)
        idle = ["sinfo", "--noheader", "--states=idle", "--format=%D"]
        wait_for(lambda: self.run(*idle, status=None).stdout.strip() == str(len(cluster.hosts)))

    def start(self, host, *daemon):
        """The daemon ends with its host."""
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        command = [str(word) for word in host.command("setsid", "--fork", *daemon, "-D")]
        subprocess.run(command, env=environment(**self.variables), check=True, **quiet)

    def run(self, *command, **options):
        return run(self.head.command(*command), **self.variables, **options)
