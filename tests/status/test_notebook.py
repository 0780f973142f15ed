import pytest
from jupyter_client.manager import KernelManager


@pytest.fixture
def kernel(tmp_path):
    manager = KernelManager(ip="127.0.0.1")
    manager.start_kernel(cwd=str(tmp_path))
    client = manager.client()
    client.start_channels()
    client.wait_for_ready()

    def cell(code, interrupt_on=None):
        outputs, seen = [], []

        def hear(message):
            outputs.append(str(message["content"]) * (message["msg_type"] != "execute_input"))
            if interrupt_on and interrupt_on in outputs[-1] and not seen:
                seen.append(manager.interrupt_kernel())

        reply = client.execute_interactive(code, output_hook=hear, timeout=100)["content"]
        return reply.get("ename"), "".join(outputs)

    yield cell
    client.stop_channels()
    manager.shutdown_kernel()


def test_a_job_in_a_real_kernel_is_interrupted_and_runs_again(kernel):
    kernel("import dataclasses, time, zmr\n@dataclasses.dataclass(frozen=True)\nclass Car: n: int")
    kernel("def fn_map(n):\n    time.sleep(PAUSE)\n    yield Car(n), 1")
    error, _ = kernel("PAUSE = 1000\nzmr.run(fn_map, None, range(4))", interrupt_on="<progress")
    assert error == "KeyboardInterrupt"
    error, shown = kernel("PAUSE = 0\nresult = zmr.run(fn_map, None, range(5000))\nresult")
    assert error is None
    assert "{Car(n=0): [1]," in shown
    assert "5,000 keys in all" in shown
    assert "Car(n=100)" not in shown
    assert kernel("assert result[Car(7)] == [1]")[0] is None


def test_a_notebooks_cells_and_outputs_stay_behind(kernel):
    kernel("import logging, zmr\nlogging.basicConfig(level=logging.DEBUG)\nUNIT = 'km'\n'a token'")
    job = "zmr.run(lambda n: [(globals()['UNIT'], 'In_Out'.split('_') + ['In'])], None, [1])"
    error, shown = kernel(job)
    assert (error, "its functions and: UNIT\\n" in shown) == (None, True)
