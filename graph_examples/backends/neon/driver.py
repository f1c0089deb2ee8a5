"""The native side of the thread pool, which walks a `CallTable` with no Python in between.

Each thread starts on its own share of a step's tasks, so that rows stay in one core's cache from
layer to layer, and then takes what is left of the others' shares. A step ends when its tasks are
finished, not when its threads have arrived, so a slow or absent core holds up one task at most.

A task's writes are published by a release on the step's finished count, and every thread acquires
that count before it starts the next step. That is all the ordering a weakly ordered core needs.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from graph_examples.backends.neon.layout import (
    FRAME_STEP,
    LINE_WORDS,
    REGION_SHIFT,
    JobWord,
    ThreadWord,
)
from graph_examples.codegen.function import VOID, Function, Variable, module_text
from graph_examples.codegen.machine import Machine
from graph_examples.codegen.values import I32, I64, POINTER, Operand, Type, Value

_SLICE_NS = 100_000_000  # The caller returns this often, for Python to notice a signal.
_IDLE_SPIN_NS = 500_000
_SPINS_BEFORE_YIELD = 2000
_BANDS_A_THREAD = 2  # More would even out the threads, but bands share their edges' source rows.
_CLOCK_MONOTONIC = 1
_FUTEX_WAIT, _FUTEX_WAKE = 128, 129
_SYSCALLS = {"futex": (202, 98), "sched_yield": (24, 124)}  # x86-64, aarch64
_FLUSH_DENORMALS = 0x8040


def driver_source(machine: Machine) -> str:
    """The IR of the thread pool's functions, which each take the calling thread's own words.

    `start` opens a run, `work` advances it, and `settle` awaits the workers, which `serve`.
    """
    functions = []
    for entry in (_Driver.start, _Driver.settle, _Driver.work, _Driver.serve, _Driver.wake):
        functions.append(Function(entry.__name__, machine))
        entry(_Driver(functions[-1]))
    return module_text(functions)


class _Driver:
    def __init__(self, f: Function) -> None:
        self.f = f
        self.job = self.own(ThreadWord.JOB, POINTER)
        self.thread = self.own(ThreadWord.THREAD, I64)
        self.threads = self.number(JobWord.THREADS)

    def start(self) -> None:
        f = self.f
        for step in self.steps():
            for line in f.loop(self.threads + 1):
                f.store(self.counter(step, line), f.index(0))
        f.store(self.word(JobWord.BUSY), self.threads - 1)
        self.wake()

    def wake(self) -> None:
        self.increase(self.word(JobWord.EPOCH), 1, "release")
        with self.f.when(self.threads > 1):
            self.syscall("futex", self.word(JobWord.EPOCH), _FUTEX_WAKE, 2**31 - 1)

    def settle(self) -> None:
        with self.spinning() as done:
            done.set(self.observe(self.word(JobWord.BUSY), "acquire").equals(0))

    def serve(self) -> None:
        f = self.f
        seen = f.variable(0)
        with f.forever() as stop:
            sleep_at = self.now() + _IDLE_SPIN_NS
            with f.forever() as called:
                epoch = self.observe(self.word(JobWord.EPOCH), "acquire")
                called.when(epoch.differs(seen.get()))
                self.relax()
                with f.when(self.now() > sleep_at):
                    self.syscall("futex", self.word(JobWord.EPOCH), _FUTEX_WAIT, seen.get(), 0)
            seen.set(epoch)
            stop.when(self.observe(self.word(JobWord.STOP)).differs(0))
            with f.forever() as over:
                over.when(f.compute(I64, f"call i64 @work({f.arguments})").differs(0))
            self.increase(self.word(JobWord.BUSY), -1, "release")

    def work(self) -> None:
        """Run steps. Return 1 when the run is over or aborted, and 0 to be called again."""
        f = self.f
        self.deadline = self.now() + _SLICE_NS
        self.flush_denormals()
        for step in self.steps():
            _, listed = self.read(JobWord.STEPS, step.at_least(0) * 2, 2)
            bands = (self.threads > 1).choose(self.threads * _BANDS_A_THREAD, 1)
            tasks = step.equals(FRAME_STEP).choose(bands, listed)
            for distance in f.loop(self.threads):
                self.take_share(step, tasks, (self.thread + distance) % self.threads)
            with self.spinning(may_leave=True) as done:
                done.set(self.observe(self.counter(step, 0), "acquire").equals(tasks))
        self.leave(1)

    def take_share(self, step: Value, tasks: Value, owner: Value) -> None:
        f = self.f
        low, high = (tasks * (owner + i) // self.threads for i in (0, 1))
        claimed, finished = self.counter(step, owner + 1), f.variable(0)
        interrupted = f.variable(self.thread.equals(-1))
        with f.forever() as stop:
            # Reading first spares the owner's cache line when nothing is left.
            stop.when(low + self.observe(claimed) >= high)
            task = low + self.increase(claimed, 1, "monotonic")
            stop.when(task >= high)
            for is_frame in f.either(step.equals(FRAME_STEP)):
                if is_frame:
                    self.fit_band(task, tasks)
                else:
                    self.run_task(step, task)
            finished.add(1)
            interrupted.set(self.is_interrupted())
            stop.when(interrupted.get())
        with f.when(finished.get() > 0):
            before = self.increase(self.counter(step, 0), finished.get(), "release")
            is_timed = self.number(JobWord.PROFILING).differs(0)
            with f.when((before + finished.get()).equals(tasks) & is_timed):
                f.store(self.table(JobWord.STAMPS) + step * 8, self.now())
            with f.when(interrupted.get()):
                self.leave(self.observe(self.word(JobWord.ABORT)))

    def fit_band(self, band: Value, bands: Value) -> None:
        f, frame, arguments = self.f, self.table(JobWord.FRAME), self.f.reserve(32)
        for index, word in enumerate((f.load(frame + 8, I64), band, bands, self.thread)):
            f.store(arguments + 8 * index, word)
        f.call(I64, f.load(frame, POINTER), arguments)

    def run_task(self, step: Value, number: Value) -> None:
        """Find the step's group that holds a task, and run the task's loops."""
        f = self.f
        first_group, _ = self.read(JobWord.STEPS, step * 2, 2)
        group, within = f.variable(first_group), f.variable(number)
        with f.forever() as found:
            first, tasks, with_repeats = self.read(JobWord.GROUPS, group.get(), 3)
            found.when(within.get() < with_repeats)
            within.add(-with_repeats)
            group.add(3)
        repeat = within.get() // tasks
        start, end = self.read(JobWord.TASKS, first + within.get() % tasks, 2)
        loop = f.variable(start)
        with f.forever() as finished:
            finished.when(loop.get() >= end)
            iterations, length = self.read(JobWord.LOOPS, loop.get(), 2)
            body = loop.get() + 2
            for iteration in f.loop(iterations):
                call = f.variable(body)
                with f.forever() as done:
                    call.add(self.run_call(call.get(), repeat, iteration))
                    done.when(call.get() >= body + length)
            loop.set(body + length)

    def run_call(self, call: Value, repeat: Value, iteration: Value) -> Value:
        """Work out a call's arguments and make it. Return its length in words."""
        f, arguments = self.f, self.own(ThreadWord.ARGUMENTS, POINTER)
        routine, node, count = self.read(JobWord.LOOPS, call, 3)
        for index in f.loop(count):
            first, by_repeat, by_iteration = self.read(JobWord.LOOPS, call + (index + 1) * 3, 3)
            word = first + by_repeat * repeat + by_iteration * iteration
            base = self.own((word >> REGION_SHIFT) + ThreadWord.REGIONS, I64)
            f.store(arguments + index * 8, base + (word & (1 << REGION_SHIFT) - 1))
        entry = f.load(self.table(JobWord.ROUTINES) + routine * 8, POINTER)
        for timed in f.either(self.number(JobWord.PROFILING).differs(0)):
            began = self.now() if timed else None
            f.call(I64, entry, arguments)
            if began is not None:
                total = self.own(ThreadWord.NODE_TIMES, POINTER) + node * 8
                f.store(total, f.load(total, I64) + (self.now() - began))
        return (count + 1) * 3

    @contextmanager
    def spinning(self, may_leave: bool = False) -> Iterator[Variable]:
        """Repeat the block until it sets its flag, and give way in case others need this core."""
        f = self.f
        spins, done = f.variable(0), f.variable(self.thread.equals(-1))
        with f.forever() as stop:
            yield done
            stop.when(done.get())
            self.relax()
            spins.add(1)
            with f.when(spins.get() > _SPINS_BEFORE_YIELD):
                self.syscall("sched_yield")
                if may_leave:
                    self.leave_if_interrupted()

    def is_interrupted(self) -> Value:
        return self.observe(self.word(JobWord.ABORT)).differs(0) | (self.now() > self.deadline)

    def leave_if_interrupted(self) -> None:
        with self.f.when(self.is_interrupted()):
            self.leave(self.observe(self.word(JobWord.ABORT)))

    def flush_denormals(self) -> None:
        """Flush denormals on x86, where each takes a hundred cycles. Real weights make them."""
        f = self.f
        if not f.machine.is_arm:
            self.float_mode, changed = f.reserve(4), f.reserve(4)
            f.call(VOID, "llvm.x86.sse.stmxcsr", self.float_mode)
            f.store(changed, f.load(self.float_mode, I32) | _FLUSH_DENORMALS)
            f.call(VOID, "llvm.x86.sse.ldmxcsr", changed)

    def leave(self, result: Operand) -> None:
        if not self.f.machine.is_arm:
            self.f.call(VOID, "llvm.x86.sse.ldmxcsr", self.float_mode)
        self.f.leave(result)

    def steps(self) -> Iterator[Value]:
        return self.f.loop(self.number(JobWord.END_STEP), self.number(JobWord.FIRST_STEP))

    def own(self, field: ThreadWord | Value, type_: Type) -> Value:
        return self.f.load(self.f.arguments + field * 8, type_)

    def read(self, table: JobWord, start: Value, count: int) -> list[Value]:
        """Load some consecutive words of a table."""
        address = self.table(table) + start * 8
        return [self.f.load(address + 8 * index, I64) for index in range(count)]

    def word(self, field: JobWord) -> Value:
        return self.job + 8 * field

    def number(self, field: JobWord) -> Value:
        return self.f.load(self.word(field), I64)

    def table(self, field: JobWord) -> Value:
        return self.f.load(self.word(field), POINTER)

    def counter(self, step: Value, line: Operand) -> Value:
        lines = (step - FRAME_STEP) * (self.threads + 1) + line
        return self.table(JobWord.COUNTERS) + lines * (8 * LINE_WORDS)

    def observe(self, address: Value, order: str = "monotonic") -> Value:
        return self.f.compute(I64, f"load atomic i64, {address} {order}, align 8")

    def increase(self, address: Value, amount: Operand, order: str) -> Value:
        return self.f.compute(I64, f"atomicrmw add {address}, {self.f.index(amount)} {order}")

    def now(self) -> Value:
        f = self.f
        time = f.reserve(16)
        f.call(I32, self.table(JobWord.CLOCK_GETTIME), f.constant(I32, _CLOCK_MONOTONIC), time)
        return f.load(time, I64) * 10**9 + f.load(time + 8, I64)

    def syscall(self, name: str, *operands: Operand) -> None:
        f = self.f
        values = map(f.index, (_SYSCALLS[name][f.machine.is_arm], *operands))
        listed = ", ".join(map(str, values))
        f.compute(I64, f"call i64 (i64, ...) {self.table(JobWord.SYSCALL).name}({listed})")

    def relax(self) -> None:
        if self.f.machine.is_arm:
            self.f.call(VOID, "llvm.aarch64.hint", self.f.constant(I32, 1))
        else:
            self.f.call(VOID, "llvm.x86.sse2.pause")
