"""Forks while another thread asks for the GIL, in a program with an audit hook.

Python code that ran in the child before CPython had reset the GIL would wait for that thread.
"""

import functools
import os
import select
import signal
import sys
import threading

forked = threading.Event()


def spin() -> None:
    while not forked.is_set():
        pass


sys.addaudithook(lambda event, arguments: None)
# It keeps the GIL, and takes enough CPU time for the process to leave a trace.
os.register_at_fork(before=functools.partial(sum, range(40_000_000)))
threading.Thread(target=spin).start()
read_end, write_end = os.pipe()
child = os.fork()
if child == 0:
    os.write(write_end, b"alive")
    os._exit(0)
forked.set()
print("the child runs:", bool(select.select([read_end], [], [], 10)[0]))
os.kill(child, signal.SIGKILL)
os.waitpid(child, 0)
