# Refit the two belts with nlme, and print the entries under `nlme_ml` in cases.json, with their
# largest relative difference from those stored. Run it in this folder. The Gaussian fits take
# many minutes; `Rscript make_references.R independent ar1` leaves them out.
library(nlme)

# The deflection of hd.FreeFreeBeam(1250, 115, 95), in nm, for 1 nN and a modulus of 1 GPa.
beam <- function(x) {
  inertia <- 115 * 95^3 / 12
  -x^2 * (1250 - x)^2 / (3 * inertia * 1250)
}

kinds <- commandArgs(TRUE)
for (case in jsonlite::fromJSON("cases.json", simplifyDataFrame = FALSE)$cases) {
  d <- read.csv(case$file)
  d$bending <- d$force * beam(d$x)
  d$point <- match(d$x, sort(unique(d$x)))
  d$segment <- findInterval(d$level, case$fixed_shifts + 1)
  d$curve <- interaction(d$point, d$segment)
  for (kind in if (length(kinds)) kinds else names(case$nlme_ml)) {
    stored <- case$nlme_ml[[kind]]
    # The Gaussian's likelihood is flat at short ranges, so it starts near its optimum.
    range <- if (is.null(stored$lambda)) 0.2 else signif(stored$lambda^-0.5, 3)
    ratio <- if (kind == "gaussian") round(sqrt(stored$tau2 / stored$tau2[1]), 2)
    fit <- lme(
      deflection ~ 0 + bending + curve, d, ~ 1 | level / replicate, method = "ML",
      correlation = switch(kind, ar1 = corAR1(form = ~point), gaussian = corGaus(range, ~point)),
      weights = if (kind == "gaussian") varIdent(setNames(ratio, seq_along(ratio))[-1], ~ 1 | level),
      control = lmeControl(maxIter = 500, msMaxIter = 500, apVar = FALSE)
    )
    ratios <- sapply(as.matrix(fit$modelStruct$reStruct), drop)
    scales <- if (kind == "gaussian") coef(fit$modelStruct$varStruct, FALSE, allCoef = TRUE)
    within <- if (kind != "independent") unname(coef(fit$modelStruct$corStruct, FALSE))
    found <- Filter(length, list(
      loglik = c(logLik(fit)), df = attr(logLik(fit), "df"),
      beta0 = fixef(fit)[["bending"]], se_beta0 = sqrt(vcov(fit)[1, 1]),
      var_level = ratios[["level"]] * fit$sigma^2, var_profile = ratios[["replicate"]] * fit$sigma^2,
      var_point = if (kind != "gaussian") fit$sigma^2,
      rho = if (kind == "ar1") within,
      lambda = if (!is.null(stored$lambda)) within^-2,
      tau2 = unname(scales[order(as.numeric(names(scales)))] * fit$sigma)^2
    ))
    cat(case$file, kind, jsonlite::toJSON(found, auto_unbox = TRUE, digits = NA), "\n")
    cat("  difference:", max(abs(unlist(found) / unlist(stored[names(found)]) - 1)), "\n")
  }
}
