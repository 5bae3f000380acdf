# Run the fits in chapters 1 to 5 of the scripts that nlme ships, and write each one's data and
# log-likelihood to the folder given. Called by mixed_nlme.py.
library(nlme)
out <- commandArgs(TRUE)[1]
wanted <- c("lme", "gls", "update", "lm", "lmList", "data.frame", "[", "options")
found <- list()
for (chapter in 1:5) {
  scope <- globalenv()
  for (line in parse(system.file("scripts", sprintf("ch%02d.R", chapter), package = "nlme"))) {
    while (is.call(line) && identical(line[[1]], as.name("("))) line <- line[[2]]
    if (!is.call(line)) next
    named <- identical(line[[1]], as.name("<-"))
    call <- if (named) line[[3]] else line
    if (!is.call(call) || !deparse(call[[1]])[1] %in% wanted) next
    if (!named && !deparse(call[[1]]) %in% c("options", "lme", "gls")) next
    capture.output(fit <- eval(line, scope))
    if (!inherits(fit, c("lme", "gls"))) next
    data <- as.data.frame(if (is.null(fit$data)) eval(fit$call$data, scope) else fit$data)
    # The restricted likelihood depends on the coding of X, through this term alone.
    X <- model.matrix(formula(fit), data)
    volume <- if (fit$method == "REML") sum(log(abs(diag(qr.R(qr(X)))))) else 0
    file <- sprintf("%d.csv", length(found))
    write.csv(data, file.path(out, file), row.names = FALSE)
    found[[file]] <- data.frame(
      chapter, name = if (named) deparse(line[[2]]) else "unnamed", file, method = fit$method,
      llf = as.numeric(logLik(fit)), volume, n_params = attr(logLik(fit), "df")
    )
  }
}
write.csv(do.call(rbind, found), file.path(out, "fits.csv"), row.names = FALSE)
