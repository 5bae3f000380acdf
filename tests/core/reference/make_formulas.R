# Writes formulas.json: R's model matrices for simulated data, and for new rows beyond its range.
# Run from this folder with `Rscript make_formulas.R`.
library(splines)
set.seed(1)
simulate <- function(n, spread) {
  d <- data.frame(
    y = round(rnorm(n), 2), x = round(rnorm(n, sd = spread), 2), z = round(runif(n, 0, 3), 2),
    k = rep_len(c(1, 2, 3, 5, 8), n), f = rep_len(c("b", "a", "c"), n), s = runif(n) < 0.5,
    dose = rep_len(c("mid", "low", "high", "low"), n),
    date = format(as.Date("2024-01-01") + sample(90 * spread, n))
  )
  d$m <- replace(round(rnorm(n), 2), seq(2, n, 4), NA)
  d$note <- replace(paste0("n", seq_len(n)), seq(3, n, 5), NA)
  d
}
typed <- function(d) transform(
  d, f = factor(f), date = as.Date(date), dose = ordered(dose, c("low", "some", "mid", "high"))
)
fitting <- simulate(20, 1)
new <- simulate(6, 4)
terms <- c(
  "I(x > 0 & s)", "I(x > 0 | z > 2 & s)", "I(!s)", "I(!x > 0 & z < 2)", "I(!(s | x > 0))",
  "I((x > 0) & (z > 1))", "ifelse(x > 0 & z > 1, 1, 0)", "I(x %% 2)", "I(2 * k %% 3)",
  "I((2 * k) %% 3)", "I(-k %/% 2)", "I(12 / k^2 %% 7)", "I(k %in% c(2, 5))", "I(2 * k %in% c(2, 5))",
  "I(!f %in% c('a', 'c'))", "round(x)", "round(z / 7, 2)", "ceiling(x)", "as.numeric(s)",
  "as.numeric(f)", "as.numeric(dose)", "ordered(k)", "0 + ordered(f)", "C(f, contr.sum)",
  "0 + C(f, contr.sum)", "C(f, contr.helmert)", "C(f, contr.poly)", "C(f, contr.treatment)",
  "relevel(f, ref = 2)", "relevel(factor(k), ref = 4)", "0 + relevel(f, ref = 'c')",
  "I(dose >= 'mid')", "I(dose > 'some')", "I(date > '2024-02-10')", "I(k == '2')", "date",
  "date:x", "ns(date, 3)", "bs(x, df = 5)", "bs(x)", "bs(x, knots = 0, degree = 2)", "ns(x, 3)",
  "poly(x, 2)", "scale(x)", "is.na(m)", "is.na(note)", "ifelse(is.na(m), 0, m)", "I(m > 0)",
  "ifelse(m > 0, 1, 0)", "I(m > 0 & s)", "I(m > 0 | s)", "ifelse(s, m, 0)", "I(round(m) %in% 0)",
  "is.na(note) + m:x", "I(note == 'n7')", "x + offset(z) + offset(log(k))"
)
# R computes these afresh on new data, so only their fitting values are a reference.
summaries <- c(
  "I(x - mean(x))", "I(x / sd(x))", "I(x > median(x))",
  "ifelse(is.na(m), mean(m, na.rm = TRUE), m)"
)
encoded <- function(frame) list(
  rows = as.integer(rownames(frame)) - 1, offset = model.offset(frame),
  X = unname(model.matrix(terms(frame), frame))
)
cases <- sapply(c(terms, summaries), simplify = FALSE, function(term) {
  frame <- model.frame(as.formula(paste("y ~", term)), typed(fitting))
  later <- if (term %in% terms) encoded(model.frame(terms(frame), typed(new)))
  list(fitting = encoded(frame), new = later)
})
jsonlite::write_json(
  list(version = R.version.string, fitting = fitting, new = new, cases = cases), "formulas.json",
  digits = I(12), dataframe = "columns", na = "null", null = "null"
)
