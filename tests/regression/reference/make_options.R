# Writes options.json: glmnet's fits with the options that cases.json lacks. Run it in this folder.
library(glmnet)
glmnet.control(fdev = 0, devmax = 1)
one <- function(file, family, columns, lambda, l1_ratio = 1, weighted = FALSE, free = 0,
                intercept = TRUE, standardize = TRUE) {
  d <- read.csv(file)
  X <- as.matrix(d[1 + seq_len(columns)])
  rows <- seq_len(nrow(X))
  factors <- as.numeric(seq_len(columns) > free)
  # glmnet rescales the factors to sum to the number of columns.
  cv <- cv.glmnet(X, d$y, family = family, lambda = lambda * mean(factors), alpha = l1_ratio,
    weights = if (weighted) 1 + rows %% 3 else NULL, penalty.factor = factors,
    intercept = intercept, standardize = standardize, foldid = 1 + rows %% 5,
    thresh = 1e-18, maxit = 1e7)
  list(file = file, family = family, columns = columns, alphas = lambda, l1_ratio = l1_ratio,
    weighted = weighted, free = free, intercept = intercept, standardize = standardize,
    coef = t(as.matrix(coef(cv$glmnet.fit))), cvm = cv$cvm, cvsd = cv$cvsd,
    min = cv$index[1], one_se = cv$index[2])
}
linear <- function(...) one("talk_small.csv", "gaussian", 20, 2^(1:-6), ...)
logistic <- function(...) one("singh_class.csv", "binomial", 20, 0.16 * 0.7^(0:7), ...)
cases <- list(
  linear = linear(), linear_net = linear(l1_ratio = 0.3), linear_weights = linear(weighted = TRUE),
  linear_unpenalized = linear(free = 2), linear_origin = linear(intercept = FALSE),
  linear_raw = linear(standardize = FALSE),
  logistic = logistic(), logistic_net = logistic(l1_ratio = 0.5, weighted = TRUE),
  logistic_unpenalized = logistic(free = 2), logistic_origin = logistic(intercept = FALSE)
)
record <- list(glmnet = as.character(packageVersion("glmnet")), cases = cases)
jsonlite::write_json(record, "options.json", auto_unbox = TRUE, digits = I(10))
