"""Reads a table of calls back, as a second implementation of what the thread pool does."""


def listed_calls(table):
    """For each step and each task in it, the routine, node and arguments of every call."""
    groups, tasks, loops = (words.tolist() for words in (table.groups, table.tasks, table.loops))
    steps = []
    for group, count in table.steps.reshape(-1, 2).tolist():
        steps.append([])
        while len(steps[-1]) < count:
            first, members, with_repeats = groups[group : group + 3]
            for number in range(with_repeats):
                repeat, member = divmod(number, members)
                words = loops[tasks[first + member] : tasks[first + member + 1]]
                steps[-1].append(list(task_calls(words, repeat)))
            group += 3
    return steps


def task_calls(words, repeat=0):
    while words:
        iterations, length, *words = words
        for iteration in range(iterations):
            body = words[:length]
            while body:
                routine, node, count, *body = body
                triples = (body[3 * index : 3 * index + 3] for index in range(count))
                yield routine, node, [a + b * repeat + c * iteration for a, b, c in triples]
                body = body[3 * count :]
        words = words[length:]
