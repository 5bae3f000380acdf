# Usage: Rscript covariance_peers.R PEER FILE GAP [RHO ...], where FILE holds standardised rows.
args <- commandArgs(TRUE)
script <- sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))
source(file.path(dirname(script), "harness.R"))
peer <- args[1]
suppressMessages(library(peer, character.only = TRUE))
X <- unname(as.matrix(read.csv(args[2], header = FALSE)))
if (peer == "pcaPP") {
  measure(function() list(squares = sum(cor.fk(X)^2)), peer)
  quit()
}
rhos <- as.numeric(args[-(1:3)])
covariance <- function() crossprod(X - rep(colMeans(X), each = nrow(X))) / nrow(X)
S <- covariance()

log_det <- function(A) tryCatch(2 * sum(log(diag(chol(A)))), error = function(e) -Inf)
# The peer gets the better of two dual points: its covariance clipped, and also moved to the bound
# wherever the precision is not zero.
gap <- function(fit, rho) {
  C <- (fit$wi + t(fit$wi)) / 2
  shift <- pmin(pmax((if (is.null(fit$w)) solve(C) else fit$w) - S, -rho), rho)
  dual <- max(log_det(S + shift), log_det(S + ifelse(C == 0, shift, rho * sign(C))))
  (sum(C * S) + rho * sum(abs(C)) - log_det(C) - dual) / ncol(S) - 1
}
path <- function(thr) {
  S <- covariance()
  if (peer == "huge") {
    found <- huge(S, lambda = rhos, method = "glasso", verbose = FALSE)$icov
    return(lapply(found, function(C) list(wi = as.matrix(C))))
  }
  step <- function(last, rho) {
    if (is.null(last)) return(glassoFast(S, rho, thr = thr))
    glassoFast(S, rho, thr = thr, start = "warm", w.init = last$w, wi.init = last$wi)
  }
  Reduce(step, rhos, NULL, accumulate = TRUE)[-1]
}
for (thr in 10^-seq(1, 7, by = 0.5)) {
  reached <- max(mapply(gap, path(thr), rhos))
  if (peer == "huge" || reached <= as.numeric(args[3])) break
}
measure(function() {
  path(thr)
  list(gap = reached)
}, peer)
