# An integer size as a polynomial, so that equal sizes are one symbol however a model arrives at them.
#
# `terms` maps each product of unknowns, a sorted tuple of their slots, to a coefficient that is not 0. A result that is
# no polynomial, or a long one, is None here, and becomes an unknown of its own.
#
# From tape.pxi: ADD, MULTIPLY, REMAINDER, SUBTRACT.

cdef enum:
    MOST_TERMS = 8


cdef dict combine_terms(int opcode, dict a, dict b):
    cdef dict terms = {}
    if opcode == ADD or opcode == SUBTRACT:
        terms.update(a)
        add_multiple(terms, b, (), 1 if opcode == ADD else -1)
    elif opcode == MULTIPLY:
        for unknowns, coefficient in a.items():
            add_multiple(terms, b, unknowns, coefficient)
    else:
        return divide_terms(a, b, opcode == REMAINDER)
    return terms if len(terms) <= MOST_TERMS and sum(map(len, terms)) <= 4 * MOST_TERMS else None


cdef int add_multiple(dict terms, dict other, tuple factors, scale) except -1:
    for unknowns, coefficient in other.items():
        unknowns = tuple(sorted(unknowns + factors))
        terms[unknowns] = terms.get(unknowns, 0) + scale * coefficient
        if not terms[unknowns]:
            del terms[unknowns]
    return 0


cdef dict divide_terms(dict a, dict b, bint remainder):
    """Divide polynomials by long division. Return None unless that leaves nothing, or a number over a number."""
    cdef dict rest = dict(a), quotient = {}
    cdef tuple divisor = leading(b)
    cdef list factors
    while rest and len(quotient) < MOST_TERMS:
        factors = list(leading(rest))
        scale, left = divmod(rest[tuple(factors)], b[divisor])
        for unknown in divisor:
            if unknown not in factors:
                return None
            factors.remove(unknown)
        if left and (factors or divisor):
            return None
        add_multiple(quotient, {(): 1}, tuple(factors), scale)
        add_multiple(rest, b, tuple(factors), -scale)
        if left:
            return rest if remainder else quotient
    return None if rest else rest if remainder else quotient


cdef tuple leading(dict terms):
    return max([(len(unknowns), unknowns[::-1], unknowns) for unknowns in terms])[2]
