"""Binds some of a random case's operands, and calls the bound plan three times.

The first call, which records, and the last have other values than the case's, and must agree with
the unbound plan. The second has the case's own, and must agree with the oracle.
"""

import pickle
import random
import warnings

import numpy as np
import result_checks
import scipy.sparse as sp
from result_checks import IMPORTS, require

import coiterate as co
from coiterate.base.settings import override


def run(case):
    """Raises `Mismatch`, or whatever the package raised."""
    rng = random.Random(case.seed)
    operands = fresh_operands(case)
    keywords = {name: eval(code, operands) for name, code in case.keywords.items()}
    names = [operand.name for operand in case.operands if operand.name not in case.targets]
    share = rng.choice([0.4, 0.7, 0.7, 1])
    free = [name for name in names if name not in case.targets.values()]
    bound = [name for name in free if rng.random() < share]
    views = [name for name in bound if is_view(operands[name])]  # each is bound as its copy
    renewed = [name for name in bound if is_sparse(operands[name]) and rng.random() < 0.5]
    settings = {"threads": rng.choice([1, 2, 3]), **case.settings}
    with override(**settings), warnings.catch_warnings():
        warnings.simplefilter("error")
        plan = co.plan(case.text, **arguments(case, operands, names), **keywords)
        step = plan.bind(**{name: operands[name] for name in bound})
        if case.route == "pickle":
            step = pickle.loads(pickle.dumps(step))
        for is_varied in (True, False, True):
            given = fresh_operands(case)
            given |= {name: given[name].copy() for name in views}
            for name in free * is_varied:
                if name not in bound or name in renewed:
                    given[name] = varied(given[name], rng, keeps_pattern=name in bound)
            passed = arguments(case, given, [k for k in names if k not in bound or k in renewed])
            passed |= {k: flat_values(given[k]) for k in renewed if rng.random() < 0.6}
            if is_varied or views:
                again = arguments(case, fresh_operands(case), names) | {k: given[k] for k in free}
                compare(case, attempt(step, passed), attempt(plan, again))
            else:
                check_results(case, step(**passed), given)


def fresh_operands(case):
    names = {name: array.copy() for name, array in case.arrays.items()}
    exec(IMPORTS, names)
    exec(case.setup_code, names)
    return names


def arguments(case, operands, names):
    """The keywords for some operands, and for whatever the case writes into."""
    targets = {result: operands[variable] for result, variable in case.targets.items()}
    return {name: operands[name] for name in names} | targets


def is_view(operand):
    return isinstance(operand, co.Tensor) and operand._axes is not None


def is_sparse(operand):
    is_tensor = isinstance(operand, co.Tensor) and operand.ndim
    return sp.issparse(operand) or (is_tensor and "compressed" in spelled(operand))


def spelled(tensor):
    return " ".join(level.type.value for level in tensor._layout())


def flat_values(operand):
    if sp.issparse(operand) and operand.format == "dia":
        return operand.data.ravel()
    return co.astensor(operand).values


def varied(operand, rng, keeps_pattern):
    """Gives an operand with this one's values in other places. It may change this one."""
    shuffle = np.random.default_rng(rng.getrandbits(32)).shuffle
    if isinstance(operand, float):
        return operand + rng.choice([0, 0.5, -1])
    if sp.issparse(operand) and operand.format not in ("lil", "dok"):
        values = operand.data
    elif isinstance(operand, co.Tensor):
        if is_sparse(operand) and not keeps_pattern and rng.random() < 0.5:
            return reversed_rows(operand)
        values = operand._storage.values
    else:
        values = operand
    if isinstance(values, np.ndarray) and values.flags.writeable and all(values.strides):
        items = values.flatten()
        shuffle(items)
        values[...] = items.reshape(values.shape)
    return operand


def reversed_rows(tensor):
    try:
        return tensor[::-1].asformat(tensor.format)
    except co.FormatError:  # a singleton or a structured level cannot hold them
        return tensor


def attempt(plan, names):
    """Gives a call's result, or the class of its refusal: other values may be out of bounds."""
    try:
        return plan(**names)
    except (IndexError, ValueError, TypeError) as error:
        return type(error)


def check_results(case, found, operands):
    results = result_checks.each_result(case, found)
    for output, result in zip(case.outputs, results, strict=True):
        if output.into:
            require(result is operands[output.into], "what was written into is not returned")
        else:
            result_checks.check_kind(output, result)
        result_checks.check_contents(case, output, result)


def compare(case, found, expected):
    if isinstance(found, type) or isinstance(expected, type):
        require(found is expected, "one plan refuses", lambda: f"{found}, unbound {expected}")
        return
    pairs = (result_checks.each_result(case, results) for results in (found, expected))
    for ours, theirs in zip(*pairs, strict=True):
        require(type(ours) is type(theirs), "another kind of result than the unbound plan's")
        if isinstance(ours, co.Tensor):
            require(ours.format == theirs.format, "another format than the unbound plan's")
            levels = [
                [np.asarray(a).tolist() for pair in t.levels for a in pair] for t in (ours, theirs)
            ]
            require(levels[0] == levels[1], "another pattern than the unbound plan's")
            compare_values(np.asarray(ours.fill_value), np.asarray(theirs.fill_value))
            ours, theirs = ours.values, theirs.values
        compare_values(np.asarray(ours), np.asarray(theirs))


def compare_values(ours, theirs):
    require((ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), "another shape or dtype")
    agree = ours == theirs
    if ours.dtype.kind in "fc":
        # Sums may come in another order. The operands' values are small, and so are their terms.
        with np.errstate(all="ignore"):
            scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1).astype(np.longdouble)
            agree |= np.abs(ours - theirs) <= np.sqrt(np.finfo(ours.dtype).eps) * scale
        agree |= np.isnan(ours) & np.isnan(theirs)
    differing = f"{ours[~agree][:3]}, unbound {theirs[~agree][:3]}"
    require(agree.all(), "other values than the unbound plan's", lambda: differing)
