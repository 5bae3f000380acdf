# Recompute cases.json with R's glasso and pcaPP. Run it in this folder.
cases <- jsonlite::fromJSON("cases.json", simplifyDataFrame = FALSE)
rows <- function(case) as.matrix(read.csv(case$input))
for (case in cases$glasso) {
  X <- rows(case)
  S <- cov(X) * (nrow(X) - 1) / nrow(X)
  C <- glasso::glasso(S, case$rho, thr = 1e-10, penalize.diagonal = case$penalize_diagonal)$wi
  stopifnot(max(abs((C + t(C)) / 2 - case$precision)) < 1e-7 * max(abs(C)))
}
for (case in cases$kendall) stopifnot(max(abs(pcaPP::cor.fk(rows(case)) - case$tau)) < 1e-12)
cat("All cases agree.\n")
