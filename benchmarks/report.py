"""One line a figure: what was measured, its target, and whether that was met."""

import operator

_TESTS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}


def report(name: str, value: float, unit: str, target: str = "", note: str = "") -> None:
    """`target` is a comparison such as ">= 0.75", in the value's unit."""
    verdict = ""
    if target:
        sign, bound = target.split()
        verdict = "met" if _TESTS[sign](value, float(bound)) else "MISSED"
    shown = f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    print(f"  {name:<62}{shown:>9} {unit:<9}{target:<9}{verdict:<7}{note}".rstrip(), flush=True)


def faster(name: str, ours: float, other: float, target: str = "") -> None:
    """Our speed over another's, from the seconds that each took."""
    report(name, other / ours, "x", target, f"{ours:.3g} s against {other:.3g} s")
