"""The path crosses any channel within a host, however a thread waits for it."""

import socket
import subprocess
import sys

import pytest
from e2e.test_causes import script
from e2e.test_whatif import about, saving
from support import by, report

pytestmark = pytest.mark.alone

# The server is a child that takes 40 ms for each of 20 answers. It prints how long those took.
CLIENT_AND_SERVER = """
    import os, select, socket
    def slow(): time.sleep(0.04)
    def receive(end):
        {wait}
        return end.recv(1)
    listener = socket.create_server({address}, family=socket.{family})
    if os.fork() == 0:
        while time.process_time() < 0.15: pass
        end, took = listener.accept()[0], 0
        while receive(end):
            start = time.monotonic_ns()
            slow()
            took += time.monotonic_ns() - start
            end.send(b"!")
        raise SystemExit(print(took))
    with socket.socket(listener.family) as end:
        end.connect(listener.getsockname())
        for _ in range(20): end.send(b"?"), receive(end)
    os.wait()
"""
EPOLL = "with select.epoll() as poller: poller.register(end, select.EPOLLIN), poller.poll()"


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@pytest.mark.parametrize(
    ("family", "address", "wait"),
    [
        ("AF_INET", '("127.0.0.1", 0)', "pass"),
        ("AF_INET", '("127.0.1.1", 0)', "select.select([end], [], [])"),
        ("AF_INET6", '("::1", 0)', EPOLL),
        ("AF_UNIX", 'f"\\0test-{os.getpid()}"', EPOLL),
    ],
    ids=["recv", "select", "ipv6", "unix"],
)
def test_a_client_waits_for_its_server(out, family, address, wait):
    if family == "AF_INET6" and not has_ipv6():
        pytest.skip("this host has no IPv6")
    text = CLIENT_AND_SERVER.format(family=family, address=address, wait=wait)
    took = int(script(out, text).stdout)
    assert report(out, "advice")[0]["site"] == "slow (app.py:5)"
    assert saving(out, "--scale", "slow=0") == about(took)


def test_a_thread_waits_for_the_one_that_writes_to_its_eventfd(out):
    text = """
        import os, select, threading
        def slow(): time.sleep(0.04)
        ask, answer, one = os.eventfd(0), os.eventfd(0), (1).to_bytes(8, "little")
        def receive(counter): select.select([counter], [], []), os.read(counter, 8)
        def serve():
            while True: receive(ask), slow(), os.write(answer, one)
        threading.Thread(target=serve, daemon=True).start()
        start = time.monotonic_ns()
        for _ in range(20): os.write(ask, one), receive(answer)
        print(time.monotonic_ns() - start)
    """
    took = int(script(out, text).stdout)
    assert saving(out, "--scale", "slow=0") == about(took)


def test_neighbouring_socket_pairs_hold_up_only_their_own_threads(out):
    text = """
        import socket, threading
        def slow(): time.sleep(0.04)
        def beat():
            while True: time.sleep(0.1), before[1].send(b"."), after[0].send(b".")
        def serve():
            while pair[1].recv(1): slow(), pair[1].send(b"!")
        before, pair, after = (socket.socketpair() for _ in range(3))
        for target in beat, serve: threading.Thread(target=target, daemon=True).start()
        start = time.monotonic_ns()
        for _ in range(20): pair[0].send(b"?"), pair[0].recv(1), time.sleep(0.002)
        print(time.monotonic_ns() - start)
    """
    took = int(script(out, text).stdout)
    assert saving(out, "--scale", "slow=0") == about(took - 40e6)


def test_a_wait_for_a_server_without_a_trace_is_the_clients_own(out):
    serve = """if True:
        import socket, time
        listener = socket.create_server(("127.0.0.1", 0))
        print(listener.getsockname()[1], flush=True)
        listener.settimeout(60)
        end = listener.accept()[0]
        while end.recv(1): time.sleep(0.04), end.send(b"!")
    """
    with subprocess.Popen([sys.executable, "-c", serve], stdout=subprocess.PIPE) as server:
        text = f"""
            import socket, threading
            end = socket.create_connection(("127.0.0.1", {int(server.stdout.readline())}))
            def ask():
                for _ in range(20): end.send(b"?"), end.recv(1)
            asker = threading.Thread(target=ask)
            start = time.monotonic_ns()
            asker.start(), asker.join()
            print(time.monotonic_ns() - start)
        """
        took = int(script(out, text).stdout)
    finding = by(report(out, "advice"), "rule")["blocked"]
    assert finding["site"] == "ask (app.py:7)" and finding["saving_ns"] == about(took)
