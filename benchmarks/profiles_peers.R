# Usage: Rscript profiles_peers.R PEER FILE CORRELATION, where FILE comes from profiles.py.
args <- commandArgs(TRUE)
script <- sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))
source(file.path(dirname(script), "harness.R"))
suppressMessages(library(args[1], character.only = TRUE))
d <- read.csv(args[2], stringsAsFactors = TRUE)
# `cell` is a position within a segment, so it spans the initial bending and the given shifts.
fit <- if (args[1] == "lme4") {
  function() {
    lmer(deflection ~ bending + cell + (1 | group) + (1 | scan), d,
      REML = FALSE, control = lmerControl(calc.derivs = FALSE)
    )
  }
} else {
  function() {
    lme(deflection ~ bending + cell, d, ~ 1 | group / scan,
      method = "ML",
      correlation = switch(args[3],
        ar1 = corAR1(form = ~ step | group / scan),
        gaussian = corGaus(1, form = ~ step | group / scan)
      ),
      weights = if (args[3] == "gaussian") varIdent(form = ~ 1 | group)
    )
  }
}
measure(function() list(llf = as.numeric(logLik(fit()))), args[1])
