# Usage: Rscript regression_peers.R FOLDER MODEL TASK, on the problem that regression.py stored.
args <- commandArgs(TRUE)
script <- sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))
source(file.path(dirname(script), "harness.R"))
suppressMessages(library(glmnet))
doubles <- function(name) {
  file <- file.path(args[1], name)
  readBin(file, "double", file.size(file) / 8)
}
y <- doubles("y")
X <- matrix(doubles("X"), length(y))
alphas <- doubles("alphas")
folds <- doubles("folds") + 1
family <- if (args[2] == "logistic") "binomial" else "gaussian"
fit <- NULL
measure(function() {
  fit <<- if (args[3] == "path") {
    glmnet(X, y, family, lambda = alphas, standardize = FALSE)
  } else {
    cv.glmnet(X, y, family = family, lambda = alphas, foldid = folds, standardize = FALSE)
  }
  list()
}, "glmnet")
if (args[3] == "cv") fit <- fit$glmnet.fit
writeBin(as.vector(coef(fit)), file.path(args[1], "path"))
