"""Judges entries in other processes, so that a crash or a hang is a verdict like any other."""

import contextlib
import gc
import multiprocessing
import multiprocessing.connection
import signal

from .verdicts import Tally, Verdict

_CPU_SECONDS_FOR_AN_ENTRY = 600


class _Worker:
    def __init__(self, judge):
        context = multiprocessing.get_context("fork")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=self._serve, args=(theirs, judge), daemon=True)
        self.process.start()
        theirs.close()

    def _serve(self, connection, judge):
        self.connection.close()
        with contextlib.suppress(EOFError):
            while True:
                name = connection.recv()
                signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS_FOR_AN_ENTRY)
                connection.send(judge(name))

    def receive(self):
        try:
            return self.connection.recv()
        except EOFError:
            self.process.join()
            tally = Tally()
            tally.add(Verdict.WRONG, f"the process ended with status {self.process.exitcode}")
            return tally


def judge_each(judge, names, processes):
    """Yields each name with its tally, as they finish."""
    # Otherwise each worker's collector would touch, and so copy, all of the parent's objects.
    gc.freeze()
    waiting, idle, busy = list(reversed(names)), [], {}
    while waiting or busy:
        while waiting and len(busy) < processes:
            worker = idle.pop() if idle else _Worker(judge)
            worker.connection.send(waiting[-1])
            busy[worker.connection] = (waiting.pop(), worker)
        for connection in multiprocessing.connection.wait(busy):
            name, worker = busy.pop(connection)
            yield name, worker.receive()
            if worker.process.is_alive():
                idle.append(worker)
