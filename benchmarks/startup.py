"""Time each family's first fit, which compiles its kernels, and the same fit in a later process.

Usage: python benchmarks/startup.py
"""

import os
import subprocess
import sys
import tempfile

from harness import ONE_THREAD, machine, show

FITS = {
    "MixedModel": "'Reaction ~ Days + (Days | Subject)', load('sleepstudy')",
    "MixedGLM": "'cbind(incidence, size - incidence) ~ period + (1 | herd)', load('cbpp'),"
    "family='binomial'",
    "ProfileModel": "'deflection ~ force', hd.datasets.simulate_profiles(), position='x',"
    "level='level', replicate='replicate', shape=hd.FreeFreeBeam(1250, 115, 95)",
    "PFA": "'~ group', *hd.datasets.simulate_expression()[:2]",
    "PenalizedGLM": "'y ~ .', hd.datasets.simulate_endogenous(n_endogenous=0)",
    "ExpectedLossReject": "'fraud ~ .', hd.Ledger(hd.datasets.simulate_ledger(5000, 4, 'credit')"
    "[['fraud', 'amount', 'x1', 'x2']], outcome='fraud', amount='amount'), margin=0.3",
    "FGMM": "'y ~ .', hd.datasets.simulate_endogenous()",
    "Heckman": "'log(wage) ~ education', load('PSID1976'), selection='participation ~ youngkids'",
    "SparseLDA": "'label ~ .', load('Golub')",
    "discriminant.SparseLogistic": "'label ~ .', load('Golub')",
    "Quadro": "'label ~ .', load('Golub').iloc[:, :10]",
    "GraphicalLasso": "'~ .', hd.datasets.simulate_endogenous().iloc[:, :20]",
}
PROGRAM = """
import time, hdstat as hd
load = hd.datasets.load
model = hd.{}.from_formula({})
start = time.process_time()
model.fit()
print(time.process_time() - start)
"""


def main():
    print(machine(), "\n")
    show("Model", "First fit after installing, s", "First fit of a later process, s", header=True)
    for name, arguments in FITS.items():
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, "-c", PROGRAM.format(name, arguments)]
            environment = os.environ | ONE_THREAD | {"NUMBA_CACHE_DIR": cache}
            times = [float(subprocess.check_output(command, env=environment)) for _ in range(2)]
        show(name, *(f"{seconds:.1f}" for seconds in times))


if __name__ == "__main__":
    main()
