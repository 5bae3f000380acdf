# Rscript make_structures.R, in this folder, writes structures.json and data/wheat2.csv.
library(nlme)
library(mmrm)
write.csv(Wheat2[c("variety", "yield", "latitude", "longitude")], "data/wheat2.csv", row.names = FALSE)
tight <- lmeControl(maxIter = 500, msMaxIter = 500, tolerance = 1e-8)
exact <- glsControl(maxIter = 500, tolerance = 1e-8)
rats <- function(...) lme(weight ~ Time * Diet, d, ~ Time | Rat, control = tight, ...)
mares <- function(...) lme(follicles ~ s + c, d, ~ 1 | Mare, control = tight, ...)
field <- function(kind, start, method = "REML") {
  gls(yield ~ variety, d, kind(start, ~ latitude + longitude, nugget = TRUE), method = method)
}
trial <- function(term) {
  mmrm(as.formula(paste("FEV1 ~ ARMCD * AVISIT +", term)), d, optimizer = "nlminb")
}
calls <- alist(
  power = c(bodyweight, rats(weights = varPower(form = ~ Time))),
  power_by = c(bodyweight, rats(weights = varPower(form = ~ Time | Diet))),
  power_mean = c(bodyweight, rats(weights = varPower())),
  exp_strata_weights = c(bodyweight, rats(weights = varComb(
    varExp(form = ~ Time), varIdent(form = ~ 1 | Diet), varFixed(~ Time)
  ))),
  exp_mean = c(sleepstudy, gls(Reaction ~ Days, d, weights = varExp(), control = exact)),
  const_power = c(sleepstudy, gls(Reaction ~ Days, d, weights = varConstPower(10, 1, ~ Days), control = exact)),
  arma11_gaps = c(ovary_gaps, mares(correlation = corARMA(c(0.7, -0.3), ~ t | Mare, p = 1, q = 1))),
  ar2_gaps = c(ovary_gaps, mares(correlation = corARMA(c(0.4, 0.1), ~ t | Mare, p = 2))),
  ma2_gaps = c(ovary_gaps, mares(correlation = corARMA(c(0.4, 0.1), ~ t | Mare, q = 2))),
  linear = c(bodyweight, rats(correlation = corLin(10, ~ Time | Rat))),
  exponential = c(wheat2, field(corExp, c(20, 0.2), "ML")),
  gaussian = c(wheat2, field(corGaus, c(10, 0.2))),
  spherical = c(wheat2, field(corSpher, c(28, 0.2))),
  rational = c(wheat2, field(corRatio, c(12.5, 0.2))),
  ad = c(fev, trial("ad(AVISIT | USUBJID)")),
  adh = c(fev, trial("adh(AVISIT | USUBJID)")),
  adh_by = c(fev, trial("adh(AVISIT | ARMCD / USUBJID)")),
  us_by = c(fev, trial("us(AVISIT | ARMCD / USUBJID)")),
  sp_exp = c(fev, trial("sp_exp(VISITN | USUBJID)"))
)
cases <- lapply(calls, function(call) {
  d <<- read.csv(sprintf("data/%s.csv", deparse(call[[2]])), stringsAsFactors = TRUE)
  if (!is.null(d$t)) d <<- d[order(d$Mare, d$t), ]
  fit <- eval(call[[3]])
  found <- list(
    data = deparse(call[[2]]), call = deparse1(call[[3]]), llf = as.numeric(logLik(fit)),
    params = unname(if (inherits(fit, "lme")) fixef(fit) else coef(fit)),
    bse = unname(sqrt(diag(vcov(fit))))
  )
  if (inherits(fit, "mmrm")) {
    return(c(found, list(df = unname(summary(fit)$coefficients[, "df"]), cov = fit$cov)))
  }
  natural <- function(part) if (!is.null(part)) as.list(coef(part, unconstrained = FALSE))
  c(found, list(
    scale = fit$sigma^2, variance = natural(fit$modelStruct$varStruct),
    correlation = natural(fit$modelStruct$corStruct)
  ))
})
versions <- sapply(c("nlme", "mmrm"), function(name) format(packageVersion(name)), simplify = FALSE)
jsonlite::write_json(list(versions = versions, cases = cases), "structures.json",
  auto_unbox = TRUE, digits = 10, pretty = TRUE, null = "null"
)
