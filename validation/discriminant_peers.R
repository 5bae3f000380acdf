# Fit cv.glmnet and sda on each training set that discriminant_peers.py wrote to a folder.
# Prints, for each split: glmnet's mistakes, columns and CPU seconds, and sda's mistakes.
suppressMessages({library(glmnet); library(sda)})
folder <- commandArgs(TRUE)[1]
rows <- read.csv(file.path(folder, "rows.csv"))
y <- factor(rows$label)
values <- file.path(folder, "X.bin")
X <- matrix(readBin(values, "double", file.size(values) / 8), nrow(rows), byrow = TRUE)
set.seed(1)
for (out in rows[-1]) {
  out <- out == 1
  family <- if (nlevels(y) > 2) "multinomial" else "binomial"
  # Stratified folds, so that no training set lacks a small class.
  folds <- (order(order(y[!out], runif(sum(!out)))) - 1) %% 10 + 1
  time <- system.time(fit <- suppressWarnings(cv.glmnet(X[!out, ], y[!out], family = family, foldid = folds)))
  used <- unique(unlist(predict(fit, s = "lambda.min", type = "nonzero")))
  lasso <- predict(fit, X[out, ], s = "lambda.min", type = "class")
  varying <- which(apply(X[!out, ], 2, sd) > 0)
  ranking <- sda.ranking(X[!out, varying], y[!out], fdr = FALSE, verbose = FALSE)
  top <- varying[head(ranking[, "idx"], 200)]
  shrunk <- predict(sda(X[!out, top], y[!out], verbose = FALSE), X[out, top], verbose = FALSE)$class
  cat(sum(lasso != y[out]), length(used), time[[1]] + time[[2]], sum(shrunk != y[out]), "\n")
}
