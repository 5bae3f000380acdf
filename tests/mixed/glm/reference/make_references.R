# Writes cases.json and the data beside it. Run in this folder: Rscript make_references.R
suppressMessages({library(lme4); library(glmmTMB); library(emmeans)})

named <- function(letter, x) paste0(letter, x)
frames <- list(
  cbpp = transform(cbpp, herd = named("h", herd), period = named("p", period), row = named("r", 1:56)),
  toenail = with(toenail, data.frame(patient = named("p", patientID), severe = +(outcome != "none or mild"), treatment, time)),
  ticks = with(grouseticks, data.frame(ticks = TICKS, year = named("y", YEAR), height = HEIGHT, brood = named("b", BROOD),
                                       location = named("l", LOCATION), chick = named("c", INDEX))),
  verbagg = with(VerbAgg, data.frame(yes = +(r2 == "Y"), anger = Anger, gender = Gender, btype, situ, id = named("i", id), item = tolower(item))),
  salamanders = transform(Salamanders[c("count", "spp", "mined", "site")], spp = tolower(spp), site = tolower(site)),
  epilepsy = with(MASS::epil, data.frame(y, base, age, trt, visit = (2 * period - 5) / 10, subject = named("s", subject))),
  sleep = transform(sleepstudy, Subject = named("s", Subject)),
  quine = MASS::quine
)
for (name in names(frames)) {
  path <- paste0(name, ".csv.gz")
  write.csv(frames[[name]], gzfile(path), row.names = FALSE)
  frames[[name]] <- read.csv(path, stringsAsFactors = TRUE)  # sorted levels, as hdstat has them
}

cases <- models <- list()
add <- function(name, data, formula, family, link = "log", n_nodes = 1) {
  distribution <- switch(family, binomial = binomial, poisson = poisson, gamma = Gamma, nbinom2)(link = link)
  if (n_nodes == 1) {
    control <- glmmTMBControl(optCtrl = list(rel.tol = 1e-12, iter.max = 5000, eval.max = 5000))
    m <- suppressWarnings(glmmTMB(as.formula(formula), frames[[data]], distribution, control = control))
    part <- function(x) x$cond
  } else {
    control <- glmerControl("bobyqa", tolPwrss = 1e-13, optCtrl = list(rhoend = 1e-10))
    m <- glmer(as.formula(formula), frames[[data]], distribution, nAGQ = n_nodes, control = control)
    part <- identity
  }
  models[[name]] <<- m
  cases[[name]] <<- list(
    data = data, formula = formula, family = family, link = link, n_nodes = n_nodes,
    llf = c(logLik(m)), n_params = attr(logLik(m), "df"), params = as.list(part(fixef(m))),
    bse = as.list(sqrt(diag(as.matrix(part(vcov(m)))))), sigma = sigma(m),
    cov_re = lapply(part(VarCorr(m)), function(v) I(c(v))))
}

herds <- "cbind(incidence, size - incidence) ~ period + (1 | herd)"
nails <- "severe ~ treatment * time + (1 | patient)"
chicks <- "+ (1 | location) + (1 | brood) + (1 | chick)"
add("cbpp", "cbpp", herds, "binomial", "logit")
add("cbpp_row_effect", "cbpp", paste(herds, "+ (1 | row)"), "binomial", "logit")
add("cbpp_cloglog", "cbpp", herds, "binomial", "cloglog")
add("cbpp_probit", "cbpp", herds, "binomial", "probit")
add("toenail_laplace", "toenail", nails, "binomial", "logit")
add("toenail_quadrature", "toenail", nails, "binomial", "logit", 25)
add("grouseticks_nested", "ticks", paste("ticks ~ year + height", chicks), "poisson")
add("grouseticks_scaled", "ticks", paste("ticks ~ year + scale(height)", chicks), "poisson")
add("verbagg_crossed", "verbagg", "yes ~ anger + gender + btype + situ + (1 | id) + (1 | item)", "binomial", "logit")
add("verbagg_probit", "verbagg", "yes ~ anger + btype + (1 | id) + (1 | item)", "binomial", "probit")
add("salamanders_negbin", "salamanders", "count ~ spp + mined + (1 | site)", "negative_binomial")
add("epilepsy_slope", "epilepsy", "y ~ log(base / 4) * trt + log(age) + visit + (visit | subject)", "poisson")
add("epilepsy_offset", "epilepsy", "y ~ trt + visit + offset(log(base)) + (1 | subject)", "negative_binomial")
add("sleepstudy_gamma", "sleep", "Reaction ~ Days + (Days | Subject)", "gamma")
add("quine_no_groups", "quine", "Days ~ Eth + Sex + Age + Lrn", "negative_binomial")

m <- models$cbpp
g <- glmer(as.formula(herds), frames$cbpp, binomial, control = glmerControl("bobyqa", tolPwrss = 1e-13))
means <- summary(emmeans(m, "period", type = "response"))
link <- predict(m, se.fit = TRUE)
inference <- list(
  probability = means$prob, probability_se = means$SE, probability_lower = means$asymp.LCL,
  drop1 = drop1(g, test = "Chisq")$LRT[2],
  modes = ranef(g)$herd[, 1], mode_variances = c(attr(ranef(g)$herd, "postVar")),
  pearson = unname(resid(g, "pearson")), link = unname(link$fit), link_se = unname(link$se.fit))
inference$sd_interval <- c(confint(g, "theta_", quiet = TRUE))  # last, since profiling overwrites g's modes
versions <- sapply(c("base", "lme4", "glmmTMB", "emmeans"), function(p) format(packageVersion(p)), simplify = FALSE)
jsonlite::write_json(list(versions = versions, cases = cases, cbpp = inference), "cases.json", auto_unbox = TRUE, digits = 10)
