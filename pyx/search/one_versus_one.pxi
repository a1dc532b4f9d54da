# The decision of a support vector classifier, which has one machine for each pair of classes, as in LIBSVM.

cdef enum:
    # The operands. The last holds Platt's slope and offset for each pair, or is None.
    VOTED_LABELS, PAIR_SCORES, SIMILARITIES, COEFFICIENTS, CLASS_STARTS, PAIR_BIASES, CLASS_LABELS, SIGMOIDS

cdef enum:
    MOST_COUPLING_ROUNDS = 100


@cython.final
cdef class OneVersusOne(Kernel):
    """Gives each row the label that wins most pairs, and a score for each pair or a probability for each class.

    The similarities are [row, vector], and the coefficients [class - 1, vector]. The vectors are sorted by their class.
    Scores, coefficients and biases are float64.
    """

    cdef Py_ssize_t rows, vectors, classes, task_rows
    cdef bint has_probabilities
    cdef double row_cost

    def __init__(self, Isa isa, Py_ssize_t rows, Py_ssize_t vectors, Py_ssize_t classes, bint has_probabilities):
        self.rows, self.vectors, self.classes, self.has_probabilities = rows, vectors, classes, has_probabilities
        self.row_cost = costs.SCALAR * classes * (vectors + (40.0 if has_probabilities else 2.0) * classes)
        self.task_rows = 1 + <Py_ssize_t>(<double>costs.TASK / self.row_cost)
        self.name, self.tasks, self.cost = "one versus one", ceil_div(rows, self.task_rows), rows * self.row_cost
        self.scratch_bytes = sizeof(double) * <object>classes * (1 + (classes if has_probabilities else 0))

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef Py_ssize_t row
        for row in range(index * self.task_rows, min(self.rows, (index + 1) * self.task_rows)):
            self.decide(call, row)
        return 0

    cdef void decide(self, const Call* call, Py_ssize_t row) noexcept nogil:
        cdef Py_ssize_t classes = self.classes, first, second, best = 0, pair = 0
        cdef Py_ssize_t width = classes if self.has_probabilities else classes * (classes - 1) // 2
        cdef double* scores = <double*>call.operands[PAIR_SCORES].data + row * width
        cdef const double* biases = <const double*>call.operands[PAIR_BIASES].data
        cdef float[::1] sigmoids = floats(call.operands[SIGMOIDS])
        cdef double* wins = <double*>call.scratch.data
        cdef double* form = wins + classes
        cdef double score, chance
        memset(wins, 0, self.scratch_bytes)
        for first in range(classes):
            if interrupted(call, self.row_cost / classes):
                return
            for second in range(first + 1, classes):
                score = self.share(call, row, first, second - 1) + self.share(call, row, second, first) + biases[pair]
                wins[first if score > 0 else second] += 1
                if self.has_probabilities:
                    chance = 1 / (1 + exp(score * sigmoids[2 * pair] + sigmoids[2 * pair + 1]))
                    chance = 1e-7 if chance < 1e-7 else 1 - 1e-7 if chance > 1 - 1e-7 else chance
                    form[first * classes + first] += (1 - chance) * (1 - chance)
                    form[second * classes + second] += chance * chance
                    form[first * classes + second] = form[second * classes + first] = -chance * (1 - chance)
                else:
                    scores[pair] = score
                pair += 1
        for first in range(1, classes):
            best = first if wins[first] > wins[best] else best
        longs(call.operands[VOTED_LABELS])[row] = longs(call.operands[CLASS_LABELS])[best]
        if self.has_probabilities:
            couple(call, scores, form, wins, classes)

    cdef inline double share(self, const Call* call, Py_ssize_t row, Py_ssize_t own, Py_ssize_t rival) noexcept nogil:
        """Return what the vectors of the class `own` add to its contest with the rival that has this coefficient."""
        cdef int64_t[::1] starts = longs(call.operands[CLASS_STARTS])
        cdef const double* x = <const double*>call.operands[SIMILARITIES].data + row * self.vectors
        cdef const double* weights = <const double*>call.operands[COEFFICIENTS].data + rival * self.vectors
        cdef Py_ssize_t vector = starts[own], stop = starts[own + 1]
        cdef double even = 0, odd = 0
        while vector + 1 < stop:
            even += x[vector] * weights[vector]
            odd += x[vector + 1] * weights[vector + 1]
            vector += 2
        return even + odd + (x[vector] * weights[vector] if vector < stop else 0)


cdef void couple(const Call* call, double* p, const double* form, double* slopes, Py_ssize_t classes) noexcept nogil:
    """Find the probabilities `p` that minimize p' form p, by the second method of Wu, Lin and Weng (2004).

    It stops where LIBSVM does, so that the results are the same.
    """
    cdef Py_ssize_t k, other, _
    cdef double value, worst, step, shrinkage
    for k in range(classes):
        p[k] = 1.0 / classes
    for _ in range(MOST_COUPLING_ROUNDS):
        if interrupted(call, 4 * SCALAR_COST * classes * classes):
            return
        value = worst = 0
        for k in range(classes):
            slopes[k] = 0
            for other in range(classes):
                slopes[k] += form[k * classes + other] * p[other]
            value += p[k] * slopes[k]
        for k in range(classes):
            worst = max(worst, fabs(slopes[k] - value))
        if worst < 0.005 / classes and value == value:
            return
        for k in range(classes):
            step = (value - slopes[k]) / form[k * classes + k]
            shrinkage = 1 / (1 + step)
            p[k] += step
            value = (value + step * (step * form[k * classes + k] + 2 * slopes[k])) * shrinkage * shrinkage
            for other in range(classes):
                slopes[other] = (slopes[other] + step * form[k * classes + other]) * shrinkage
                p[other] *= shrinkage
