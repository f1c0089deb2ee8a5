"""The native thread pool, which walks a plan's steps with no Python in between.

Each thread starts on its own share of a step's tasks, so that rows stay in one core's cache from
layer to layer, and then takes what is left of the others' shares. A step ends when its tasks are
finished, not when its threads have arrived, so a slow or absent core holds up one task at most.

A task's writes are published by a release on the step's finished count, and every thread acquires
that count before it starts the next step. That is all the ordering a weakly ordered core needs.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from graph_examples.backends.neon.codegen.function import VOID, Function, Variable, module_text
from graph_examples.backends.neon.codegen.values import I32, I64, POINTER, Operand, Value
from graph_examples.backends.neon.layout import LINE_WORDS, REGION_SHIFT, Job, Seat
from graph_examples.backends.neon.machine import Machine

_SLICE_NS = 100_000_000  # The caller returns this often, for Python to notice a signal.
_IDLE_SPIN_NS = 500_000
_SPINS_BEFORE_YIELD = 2000
_CLOCK_MONOTONIC = 1
_FUTEX_WAIT, _FUTEX_WAKE = 128, 129
_SYSCALLS = {"futex": (202, 98), "sched_yield": (24, 124)}  # x86-64, aarch64
_FLUSH_DENORMALS = 0x8040


def driver_source(machine: Machine) -> str:
    """`start` opens a run, `work` advances it, `settle` awaits the workers, and they `serve`."""
    functions = []
    for entry in (_Driver.start, _Driver.settle, _Driver.work, _Driver.serve, _Driver.wake):
        functions.append(Function(entry.__name__, machine))
        entry(_Driver(functions[-1]))
    return module_text(functions)


class _Driver:
    def __init__(self, f: Function) -> None:
        self.f = f
        self.job = f.pointer(Seat.JOB)
        self.thread = f.integer(Seat.THREAD)
        self.threads = self.number(Job.THREADS)

    def start(self) -> None:
        f = self.f
        for step in self.steps():
            for line in f.loop(self.threads + 1):
                f.store(self.counter(step, line), f.index(0))
        f.store(self.word(Job.BUSY), self.threads - 1)
        self.wake()

    def wake(self) -> None:
        self.increase(self.word(Job.EPOCH), 1, "release")
        with self.f.when(self.threads > 1):
            self.syscall("futex", self.word(Job.EPOCH), _FUTEX_WAKE, 2**31 - 1)

    def settle(self) -> None:
        with self.spinning() as done:
            done.set(self.observe(self.word(Job.BUSY), "acquire").equals(0))

    def serve(self) -> None:
        f = self.f
        seen = f.variable(0)
        with f.forever() as stop:
            sleep_at = self.now() + _IDLE_SPIN_NS
            with f.forever() as called:
                epoch = self.observe(self.word(Job.EPOCH), "acquire")
                called.when(epoch.differs(seen.get()))
                self.relax()
                with f.when(self.now() > sleep_at):
                    self.syscall("futex", self.word(Job.EPOCH), _FUTEX_WAIT, seen.get(), 0)
            seen.set(epoch)
            stop.when(self.observe(self.word(Job.STOP)).differs(0))
            with f.forever() as over:
                over.when(f.compute(I64, f"call i64 @work({f.arguments})").differs(0))
            self.increase(self.word(Job.BUSY), -1, "release")

    def work(self) -> None:
        """Returns 1 when the run is over or aborted, and 0 to be called again."""
        f = self.f
        self.deadline = self.now() + _SLICE_NS
        self.flush_denormals()
        for step in self.steps():
            first, end = (f.load(self.table(Job.STEPS) + (step + i) * 8, I64) for i in (0, 1))
            for distance in f.loop(self.threads):
                self.take_share(step, first, end - first, (self.thread + distance) % self.threads)
            with self.spinning(may_leave=True) as done:
                done.set(self.observe(self.counter(step, 0), "acquire").equals(end - first))
        self.leave(1)

    def take_share(self, step: Value, first: Value, tasks: Value, owner: Value) -> None:
        f = self.f
        low, high = (tasks * (owner + i) // self.threads for i in (0, 1))
        claimed, finished = self.counter(step, owner + 1), f.variable(0)
        with f.forever() as stop:
            # Reading first spares the owner's cache line when nothing is left.
            stop.when(low + self.observe(claimed) >= high)
            task = low + self.increase(claimed, 1, "monotonic")
            stop.when(task >= high)
            self.run_task(first + task)
            finished.add(1)
            stop.when(self.is_interrupted())
        with f.when(finished.get() > 0):
            before = self.increase(self.counter(step, 0), finished.get(), "release")
            with f.when((before + finished.get()).equals(tasks)):
                f.store(self.table(Job.STAMPS) + step * 8, self.now())
            self.leave_if_interrupted()

    def run_task(self, task: Value) -> None:
        f, arguments = self.f, self.f.pointer(Seat.ARGUMENTS)
        first, end = (f.load(self.table(Job.TASKS) + (task + i) * 8, I64) for i in (0, 1))
        cursor = f.variable(first)
        with f.forever() as stop:
            stop.when(cursor.get() >= end)
            call = self.table(Job.CALLS) + cursor.get() * 8
            routine, layer, count = (f.load(call + 8 * i, I64) for i in range(3))
            for index in f.loop(count):
                word = f.load(call + (index + 3) * 8, I64)
                base = f.load(f.arguments + ((word >> REGION_SHIFT) + Seat.REGIONS) * 8, I64)
                f.store(arguments + index * 8, base + (word & (1 << REGION_SHIFT) - 1))
            entry = f.load(self.table(Job.ROUTINES) + routine * 8, POINTER)
            for timed in f.either(self.number(Job.PROFILING).differs(0)):
                began = self.now() if timed else None
                f.call(I64, entry, arguments)
                if began is not None:
                    total = f.pointer(Seat.LAYER_TIMES) + layer * 8
                    f.store(total, f.load(total, I64) + (self.now() - began))
            cursor.add(count + 3)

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
        return self.observe(self.word(Job.ABORT)).differs(0) | (self.now() > self.deadline)

    def leave_if_interrupted(self) -> None:
        with self.f.when(self.is_interrupted()):
            self.leave(self.observe(self.word(Job.ABORT)))

    def flush_denormals(self) -> None:
        """x86 takes a hundred cycles over each, and trained weights do produce them."""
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
        return self.f.loop(self.number(Job.END_STEP), self.number(Job.FIRST_STEP))

    def word(self, field: Job) -> Value:
        return self.job + 8 * field

    def number(self, field: Job) -> Value:
        return self.f.load(self.word(field), I64)

    def table(self, field: Job) -> Value:
        return self.f.load(self.word(field), POINTER)

    def counter(self, step: Value, line: Operand) -> Value:
        return self.table(Job.COUNTERS) + (step * (self.threads + 1) + line) * (8 * LINE_WORDS)

    def observe(self, address: Value, order: str = "monotonic") -> Value:
        return self.f.compute(I64, f"load atomic i64, {address} {order}, align 8")

    def increase(self, address: Value, amount: Operand, order: str) -> Value:
        return self.f.compute(I64, f"atomicrmw add {address}, {self.f.index(amount)} {order}")

    def now(self) -> Value:
        f = self.f
        time = f.reserve(16)
        f.call(I32, self.table(Job.CLOCK_GETTIME), f.constant(I32, _CLOCK_MONOTONIC), time)
        return f.load(time, I64) * 10**9 + f.load(time + 8, I64)

    def syscall(self, name: str, *operands: Operand) -> None:
        f = self.f
        values = map(f.index, (_SYSCALLS[name][f.machine.is_arm], *operands))
        listed = ", ".join(map(str, values))
        f.compute(I64, f"call i64 (i64, ...) {self.table(Job.SYSCALL).name}({listed})")

    def relax(self) -> None:
        if self.f.machine.is_arm:
            self.f.call(VOID, "llvm.aarch64.hint", self.f.constant(I32, 1))
        else:
            self.f.call(VOID, "llvm.x86.sse2.pause")
