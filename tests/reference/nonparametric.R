# Writes group_tests.csv, time_in_state.csv and scores_mgus2.csv. Run from this folder.
# Made with R 4.5.3, survival 3.8-12, cmprsk 2.2-12 and riskRegression 2026.3.11.
suppressMessages({library(survival); library(cmprsk); library(riskRegression); library(prodlim)})
put <- function(x, path) write.csv(x, path, row.names = FALSE, na = "")
m <- transform(mgus2, cause = ifelse(pstat == 1, 1, 2 * death), band = findInterval(age, c(60, 70, 80)), all = 1)
m$years <- ceiling(m$ptime / 12)

# Log-rank and Gray's tests: two and four groups, light and heavy ties, with and without strata.
put(do.call(rbind, Map(function(time, by, layer) {
  d <- data.frame(t = m[[time]], cause = m$cause, g = m[[by]], s = m[[layer]])
  log_rank <- sapply(1:2, function(k) survdiff(Surv(t, cause == k) ~ g + strata(s), d)$chisq)
  data.frame(time, by, strata = layer, statistic = c(log_rank, cuminc(d$t, d$cause, d$g, d$s)$Tests[, "stat"]))
}, c("ptime", "ptime", "years", "years"), c("sex", "band", "band", "sex"), c("all", "all", "sex", "band"))), "group_tests.csv")

# Restricted means: of survival with Greenwood's error, and of competing risks with the infinitesimal jackknife.
put(do.call(rbind, lapply(c(60, 200), function(time) {
  alive <- summary(survfit(Surv(futime, death) ~ sex, m), rmean = time)$table
  causes <- summary(survfit(Surv(ptime, factor(cause)) ~ sex, m), rmean = time)$table
  data.frame(data = rep(c("death", "causes"), c(2, 6)), sex = c("F", "M"), state = c(0, 0, 0, 0, 1, 1, 2, 2), time,
             estimate = c(alive[, "rmean"], causes[, "rmean"]), se = c(alive[, "se(rmean)"], causes[, "se(rmean)"]))
})), "time_in_state.csv")

# The AUC and the Brier score of age / 150 as the risk of death before progression, with pooled weights.
m$hist_time <- m$ptime
risk <- matrix(m$age / 150, nrow(m), 2)
s <- Score(list(age = risk), Hist(hist_time, cause) ~ 1, m, times = c(60.5, 120.5), cause = 2, null.model = FALSE)
put(data.frame(time = s$AUC$score$times, auc = s$AUC$score$AUC,
               brier = s$Brier$score$Brier, brier_se = s$Brier$score$se), "scores_mgus2.csv")
