# Rscript make_marginal.R, in this folder, writes marginal.json.
suppressMessages({library(lmerTest); library(emmeans)})
emm_options(lmer.df = "satterthwaite")
fev <- read.csv("data/fev.csv", stringsAsFactors = TRUE)
fev <- fev[!is.na(fev$FEV1), ]
fev$AREA <- factor(paste(fev$ARMCD, ifelse(fev$ARMCD == "TRT", as.integer(fev$RACE), fev$SEX)))
crossed <- lmer(FEV1 ~ RACE * SEX + ARMCD * poly(FEV1_BL, 2) + AVISIT + (1 | USUBJID), fev)
nested <- suppressMessages(lmer(FEV1 ~ ARMCD + AREA + AVISIT + (1 | USUBJID), fev))
grids <- suppressMessages(list(
  proportional = emmeans(crossed, ~ARMCD, weights = "proportional"),
  proportional_at = emmeans(crossed, ~ARMCD, weights = "proportional",
                            at = list(RACE = c("Asian", "White"))),
  reference = contrast(emmeans(crossed, ~ RACE | SEX), "trt.vs.ctrl", ref = 3, adjust = "sidak"),
  slopes = emtrends(crossed, ~ARMCD, "FEV1_BL", at = list(FEV1_BL = 30), delta.var = 1e-6),
  outer = emmeans(nested, ~ARMCD),
  inner = emmeans(nested, ~ AREA | ARMCD),
  inner_pairs = pairs(emmeans(nested, ~ AREA | ARMCD)),
  one_inner = emmeans(nested, ~AVISIT, at = list(AREA = "TRT 1")),
  beside = emmeans(nested, ~AVISIT)
))
tables <- lapply(grids, function(grid) {
  table <- as.data.frame(summary(grid, infer = TRUE))
  table <- table[!is.na(table$SE), ]
  list(estimate = table[[which(names(table) == "SE") - 1]], se = table$SE, df = table$df,
       lower = table$lower.CL, pvalue = table$p.value)
})
versions <- sapply(c("lme4", "lmerTest", "emmeans"), function(p) format(packageVersion(p)))
jsonlite::write_json(list(versions = as.list(versions), tables = tables), "marginal.json",
                     digits = 10, auto_unbox = TRUE, pretty = TRUE)
