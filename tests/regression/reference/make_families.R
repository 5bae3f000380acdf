# Writes families.json: glmnet's fits of other families and options, on simulated data.
# Run it in this folder.
library(glmnet)
glmnet.control(fdev = 0, devmax = 1, epsnr = 1e-12, mxitnr = 1000)
set.seed(1)
n <- 90
X <- round(matrix(rnorm(n * 8), n) * rbinom(n * 8, 1, 0.6) * rep(1:8, each = n), 2)
eta <- X[, 1] - X[, 2] / 3 + X[, 3] / 6
offset <- round(rnorm(n, 0, 0.4), 2)
weights <- rep(c(1, 0, 2, 3, 1, 1, 2), length.out = n)
factors <- c(0.5, 1, 2, 0, 1.5, 1, 1, 1)  # They sum to 8, so glmnet leaves them as they are.
trials <- 1 + rpois(n, 3)
successes <- rbinom(n, trials, plogis(eta))
responses <- list(
  gaussian = round(eta + rnorm(n), 2), poisson = rpois(n, exp(0.5 + eta / 2 + offset)),
  binomial = cbind(successes, trials - successes),
  multinomial = max.col(cbind(0, eta, -eta / 2) - log(matrix(rexp(3 * n), n)))
)
one <- function(family, l1_ratio = 1, options = c()) {
  y <- responses[[family]]
  lambda <- 0.2 * 0.5^(0:4) * if (l1_ratio == 0) 10 else 1
  cv <- cv.glmnet(
    if ("sparse" %in% options) Matrix::Matrix(X, sparse = TRUE) else X,
    if (family == "binomial") y[, 2:1] else y,
    family = family, alpha = l1_ratio, lambda = lambda, foldid = 1 + seq_len(n) %% 3,
    offset = if ("offset" %in% options) offset, weights = if ("weights" %in% options) weights,
    penalty.factor = if ("factors" %in% options) factors else rep(1, 8),
    thresh = 1e-20, maxit = 1e7)
  b <- coef(cv$glmnet.fit)
  b <- if (is.list(b)) simplify2array(lapply(b, function(m) t(as.matrix(m)))) else t(as.matrix(b))
  list(family = family, l1_ratio = l1_ratio, options = I(as.character(options)), alphas = lambda,
    coef = b, cvm = cv$cvm)
}
cases <- list(
  ridge = one("gaussian", 0), ridge_factors = one("gaussian", 0, c("factors", "weights")),
  factors = one("gaussian", 1, "factors"), zero_weights = one("gaussian", 1, "weights"),
  linear_offset = one("gaussian", 1, "offset"), sparse = one("gaussian", 0.5, c("sparse", "weights")),
  poisson = one("poisson"), poisson_offset = one("poisson", 1, c("offset", "weights")),
  poisson_sparse = one("poisson", 1, c("offset", "sparse")), poisson_ridge = one("poisson", 0),
  counts = one("binomial"), counts_sparse = one("binomial", 1, c("sparse", "offset", "weights")),
  multinomial = one("multinomial"), multinomial_ridge = one("multinomial", 0),
  multinomial_sparse = one("multinomial", 0.5, c("sparse", "weights"))
)
record <- list(glmnet = as.character(packageVersion("glmnet")), X = X, offset = offset,
  weights = weights, factors = factors, responses = responses, cases = cases)
jsonlite::write_json(record, "families.json", auto_unbox = TRUE, digits = I(9))
