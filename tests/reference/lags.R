# Simulates lags_subjects.csv, and writes lags.csv: mgcv's weights of past doses by lag. Run from this folder.
# Made with R 4.5.3 and mgcv 1.9-4. A subject's `doses` has a digit for each of the days -4 to 11.
library(survival)
library(mgcv)
set.seed(1)
n <- 1000
days <- -4:11
doses <- matrix(sample(0:9, n * 16, TRUE) * rbinom(n * 16, 1, 0.3), n)
weight <- function(lag) 0.2 * exp(-(lag - 3)^2 / 4) * (lag > 0 & lag < 10)
rates <- exp(-3.5 + doses %*% weight(outer(-days, 1:12 - 0.5, "+")))
t <- round(apply(rates, 1, function(rate) approx(c(0, cumsum(rate)), 0:12, rexp(1), rule = 2)$y), 3)
subjects <- data.frame(t = t, e = as.integer(t < 12), doses = paste0("d", apply(doses, 1, paste, collapse = "")))
write.csv(subjects, "lags_subjects.csv", row.names = FALSE, quote = FALSE)

ped <- survSplit(Surv(t, e) ~ id, cbind(subjects, id = 1:n), cut = 1:11, episode = "k")
ped$time <- ped$k - 0.5
lag <- outer(ped$time, days, "-")
ped$dose <- doses[ped$id, ] * (lag > 0 & lag < 10)
ped$lag <- pmin(pmax(lag, 0.5), 9.5)
fit <- gam(e ~ s(time, bs = "cr") + s(lag, by = dose, bs = "cr", k = 8), poisson, ped, offset = log(t - tstart), method = "REML")
p <- predict(fit, data.frame(time = 1, lag = 1:10 - 0.5, dose = 1), type = "terms", se.fit = TRUE)
write.csv(data.frame(lag = 1:10 - 0.5, estimate = p$fit[, 2], se = p$se.fit[, 2]), "lags.csv", row.names = FALSE)
