# Rscript make_inference.R, in this folder, writes inference.json.
suppressMessages({library(nlme); library(lmerTest); library(mmrm); library(emmeans)})
emm_options(lmer.df = "satterthwaite")
read <- function(name) read.csv(paste0("data/", name, ".csv"), stringsAsFactors = TRUE)
fev <- read("fev")
fev <- fev[!is.na(fev$FEV1), ]
sleep <- read("sleepstudy")
out <- list()

# lme4 profiles the full likelihood, on the scale of standard deviations.
slopes <- lmer(Reaction ~ Days + (Days | Subject), sleep, REML = FALSE)
out$profile <- unname(confint(slopes, parm = "theta_", quiet = TRUE))
out$influence <- unname(influence(slopes, groups = "Subject")[["fixed.effects[-Subject]"]])

crossed <- lmer(FEV1 ~ FEV1_BL * ARMCD + RACE * SEX + AVISIT + (1 | USUBJID), fev)
for (type in 1:2) {
  table <- anova(crossed, type = type)
  out$anova[[type]] <- list(term = rownames(table), F = table$`F value`, df_denom = table$DenDF)
}
table <- drop1(lme4::lmer(formula(crossed), fev, REML = FALSE), test = "Chisq")
out$drop1 <- list(term = rownames(table)[-1], aic = table$AIC[-1], lr = table$LRT[-1])

serial <- gls(FEV1 ~ FEV1_BL + ARMCD * RACE, fev, correlation = corCompSymm(form = ~ 1 | USUBJID))
out$sequential <- anova(serial)$`F-value`[-1]
ovary <- lme(follicles ~ s + c, read("ovary"), ~ 1 | Mare, correlation = corAR1())
out$acf <- lapply(c("pearson", "normalized"), function(r) ACF(ovary, 5, resType = r)$ACF[-1])

fev$AREA <- factor(paste(fev$ARMCD, ifelse(fev$ARMCD == "TRT", as.integer(fev$RACE), fev$SEX)))
nested <- suppressMessages(lmer(FEV1 ~ ARMCD / AREA * AVISIT + (1 | USUBJID), fev))
table <- suppressMessages(joint_tests(nested))
out$nested <- list(term = table$`model term`, F = table$F.ratio, df_num = table$df1)

kinds <- c(cr0 = "Empirical", cr2 = "Empirical-Bias-Reduced", cr3 = "Empirical-Jackknife")
for (kind in names(kinds)) {
  fit <- mmrm(FEV1 ~ RACE + ARMCD * AVISIT + us(AVISIT | USUBJID), fev, vcov = kinds[[kind]],
              optimizer = "nlminb")
  table <- coef(summary(fit))
  joint <- df_md(fit, diag(nrow(table))[8:10, ])
  out$empirical[[kind]] <- list(se = unname(table[, 2]), df = unname(table[, 3]),
                                F = joint$f_stat, df_denom = joint$denom_df)
}

logged <- lmer(log(FEV1) ~ RACE + ARMCD * AVISIT + (1 | USUBJID), fev)
rooted <- lmer(sqrt(FEV1 + 1) ~ RACE + ARMCD * AVISIT + (1 | USUBJID), fev)
visits <- emmeans(logged, ~ AVISIT | ARMCD)
cells <- emmeans(logged, ~ AVISIT * ARMCD)
shown <- function(grid, ...) {
  table <- as.data.frame(summary(grid, infer = TRUE, ...))
  at <- which(names(table) == "SE")
  limits <- lapply(table[c("lower.CL", "upper.CL")], function(x) ifelse(is.finite(x), x, NA))
  list(estimate = table[[at - 1]], se = table$SE, lower = limits[[1]], upper = limits[[2]],
       pvalue = table$p.value)
}
set.seed(1)
out$means <- list(
  own = shown(contrast(visits, list(late = c(-1, -1, 1, 1) / 2, last = c(0, 0, -1, 1)))),
  consecutive = shown(contrast(visits, "consec"), adjust = "sidak"),
  interaction = shown(contrast(cells, interaction = "trt.vs.ctrl"), adjust = "none"),
  holm = shown(pairs(emmeans(logged, ~RACE)), adjust = "holm"),
  dunnett = shown(contrast(visits, "trt.vs.ctrl"), adjust = "mvt", null = 0.13),
  dunnett_greater = shown(contrast(visits, "trt.vs.ctrl"), adjust = "mvt", null = 0.13, side = ">"),
  less = shown(contrast(visits, "trt.vs.ctrl"), adjust = "bonferroni", null = 0.3, side = "<"),
  adjusted_means = shown(visits, adjust = "sidak", null = 3.6),
  response = shown(visits, type = "response"),
  ratios = shown(pairs(emmeans(logged, ~ ARMCD | AVISIT)), type = "response"),
  regrid = shown(pairs(regrid(emmeans(logged, ~ ARMCD | AVISIT)))),
  root = shown(emmeans(rooted, ~RACE), type = "response")
)
out$cov <- unname(vcov(visits))
repeated <- mmrm(FEV1 ~ RACE + ARMCD * AVISIT + ad(AVISIT | USUBJID), fev)
repeated <- mmrm:::Anova.mmrm(repeated, type = "II")  # what car::Anova calls
out$type2 <- list(F = repeated$F, df_denom = repeated$Res.Df)

packages <- c("nlme", "lme4", "lmerTest", "mmrm", "emmeans")
out$versions <- as.list(sapply(packages, function(p) format(packageVersion(p))))
jsonlite::write_json(out, "inference.json", digits = I(8), auto_unbox = TRUE, na = "null")
