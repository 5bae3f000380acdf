# Refit every case of cases.json with glmnet or ncvreg, and stop if a stored coefficient differs.
# Run it in this folder: Rscript check_cases.R
cases <- jsonlite::read_json("cases.json")$cases

for (case in cases) {
  if (case$penalty != "lasso" && !requireNamespace("ncvreg", quietly = TRUE)) {
    message("NOT checked, since ncvreg is missing: ", case$family, " ", case$penalty)
    next
  }
  data <- read.csv(case$file)
  X <- as.matrix(data[names(data) != "y"])
  lambda <- case$lambda_max * case$lambda_min_ratio^(0:99 / 99)
  path <- if (case$penalty == "lasso") {
    glmnet::glmnet(X, data$y, case$family, lambda = lambda, thresh = 1e-22, maxit = 1e7)
  } else {
    ncvreg::ncvreg(X, data$y, case$family, case$penalty, gamma = case$gamma, lambda = lambda,
                   eps = 1e-12, max.iter = 1e7)
  }
  gaps <- sapply(case$fits, function(fit) {
    stored <- setNames(numeric(ncol(X)), colnames(X))
    stored[names(fit$coef)] <- unlist(fit$coef)
    max(abs(coef(path)[, fit$index + 1] - c(fit$intercept, stored)))
  })
  cat(case$family, case$penalty, "largest difference:", max(gaps), "\n")
  stopifnot(max(gaps) < 1e-6)
}
