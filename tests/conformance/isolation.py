"""Runs each entry in a process of its own, so that a crash or a hang is a verdict like any other."""

import gc
import multiprocessing
import multiprocessing.connection
import signal

from .verdicts import Tally, Verdict

_SECONDS_FOR_AN_ENTRY = 600


def _work(sender, judge, name):
    signal.alarm(_SECONDS_FOR_AN_ENTRY)
    sender.send(judge(name))


def judge_each(judge, names, processes):
    """Yields each name with its tally, as they finish."""
    context = multiprocessing.get_context("fork")
    # Otherwise each child's collector would touch, and so copy, all of the parent's objects.
    gc.freeze()
    waiting, running = list(reversed(names)), {}
    while waiting or running:
        while waiting and len(running) < processes:
            receiver, sender = context.Pipe(duplex=False)
            process = context.Process(target=_work, args=(sender, judge, waiting[-1]))
            process.start()
            sender.close()
            running[receiver] = (waiting.pop(), process)
        for receiver in multiprocessing.connection.wait(running):
            name, process = running.pop(receiver)
            with receiver:
                try:
                    tally = receiver.recv()
                except EOFError:
                    process.join()
                    tally = Tally()
                    tally.add(Verdict.WRONG, f"the process ended with status {process.exitcode}")
            process.join()
            yield name, tally
