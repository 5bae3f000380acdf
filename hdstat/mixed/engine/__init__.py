"""The numerics of mixed models, on arrays only.

Matrices over the data's rows are stored transposed, with one variable in each row of the array:
X has the shape (p, n). Since n is far larger than p, inner loops then run over adjacent memory.

The comments use these terms:

- The deviance is minus twice the log-likelihood.
- W is the fixed effects' design with the response appended. Z is the random effects' design.
- G and R are the covariance matrices of the random effects and of the residuals, relative to the
  residual variance sigma2. V = R + Z G Z'.
- A series is a set of rows whose residuals are correlated. A stratum is a set of rows that share
  a residual variance.
- A chart is a set of local coordinates in which the constraints on G are simple bounds.
- A step's `promise` is the decrease in deviance that the gradient predicts for it.
"""
