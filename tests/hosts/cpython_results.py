"""Usage: cpython_results.py MODULE: runs one of CPython's test modules, and prints each result.

The suite's own output holds times and pids, so it goes to the file `log`.
"""

import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

# These name other hosts or addresses, or use other sockets than TCP, UDP and Unix ones.
LEFT_OUT = """
    testHostnameRes testSockName testInterpreterCrash testRefCountGetNameInfo test_host_resolution*
    test_sethostname test_idna test_getfqdn* test_getnameinfo* test_getaddrinfo_ipv6*
    *CANTest ISOTPTest J1939Test *RDSTest *QIPCRTR* *VSOCK* *Bluetooth* *HyperV* TIPC*
    *UDPLITE* *SCTP* LinuxKernelCryptoAPI
"""


def main(module: str) -> None:
    options = [word for pattern in LEFT_OUT.split() for word in ("--ignore", pattern)]
    if sys.version_info >= (3, 13):
        options += ["--use", "walltime"]  # Earlier versions run the slow tests unasked.
    # The default folder is named after the pid, which a run in another namespace may have too.
    options += ["--verbose", f"--tempdir={Path.cwd()}", f"--junit-xml={Path.cwd()}/xml"]
    command = [sys.executable, "-m", "test", *options, module]
    with open("log", "w") as log:
        status = subprocess.call(command, stdout=log, stderr=log)
    cases = list(ElementTree.parse("xml").iter("testcase")) if Path("xml").exists() else []
    if not cases:
        sys.exit(Path("log").read_text()[-4000:])
    for case in cases:
        faults = [child.tag for child in case if child.tag in ("failure", "error", "skipped")]
        print(case.get("name"), *faults)
    print("status", status)
    # The shortest modules would leave no trace, which the comparison takes for a failure to record.
    while time.process_time() < 0.15:
        pass


if __name__ == "__main__":
    main(sys.argv[1])
