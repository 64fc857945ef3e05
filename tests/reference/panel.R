# msm's answers on its cav data. Run from this folder: Rscript panel.R
library(msm)
q <- rbind(c(0, 0.25, 0, 0.25), c(0.166, 0, 0.166, 0.166), c(0, 0.25, 0, 0.25), c(0, 0, 0, 0))
cav$donor <- (cav$dage - 30) / 10
cav$open <- ifelse(cav$state == 2 & seq_len(nrow(cav)) %% 3 == 0 & !cav$firstobs, 99, cav$state)
tight <- list(fnscale = 4000, reltol = 1e-16, maxit = 10000)
fit <- function(formula, ...) msm(formula, subject = PTNUM, data = cav, qmatrix = q, center = FALSE, control = tight, ...)
fits <- list(
  undated = fit(state ~ years),
  dated = fit(state ~ years, deathexact = 4),
  covariate = fit(state ~ years, deathexact = 4, covariates = ~donor),
  piecewise = fit(state ~ years, deathexact = 4, pci = 5),
  censored = fit(open ~ years, deathexact = 4, censor = 99, censor.states = c(2, 3))
)
rows <- lapply(names(fits), function(name) with(fits[[name]], data.frame(
  model = name, term = (seq_along(estimates) - 1) %/% 7,
  transition = c("1->2", "1->4", "2->1", "2->3", "2->4", "3->2", "3->4"),
  estimate = unname(estimates), se = sqrt(diag(covmat)), log_likelihood = -minus2loglik / 2
)))
write.csv(do.call(rbind, rows), "panel_cav.csv", row.names = FALSE)
