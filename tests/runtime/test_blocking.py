"""Ctrl-C reaches the engine in its own thread."""

import subprocess
import sys


def test_ctrl_c_cancels_the_work_whichever_thread_gets_the_signal():
    script = """if True:
        import asyncio, signal, threading
        from kapso.runtime.blocking import run_blocking

        async def work():
            await asyncio.sleep(0.3)
            signal.pthread_kill(threading.get_ident(), signal.SIGINT)
            try:
                await asyncio.sleep(30)
            except asyncio.CancelledError:
                return "cancelled"

        signal.signal(signal.SIGINT, signal.default_int_handler)
        print(run_blocking(work()))
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "cancelled\n"
