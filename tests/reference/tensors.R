# Writes tensors.csv: mgcv's log-rates under tensor smooths, for deaths in mgus2. Run from this folder.
# Made with R 4.5.3 and mgcv 1.9-4.
library(survival)
library(mgcv)
mgus <- subset(read.csv("../../pexreduce/datasets/mgus2.csv", stringsAsFactors = TRUE), !is.na(hgb))
ped <- survSplit(Surv(futime, death) ~ age + hgb + sex, mgus, cut = seq(12, 420, 12), episode = "k")
ped$time <- 12 * ped$k - 6
grid <- expand.grid(time = c(6, 54, 114, 174), age = c(55, 70, 85), hgb = c(11, 14), sex = c("F", "M"))
formulas <- list(
  "te(time, age) + sex" = death ~ te(time, age) + sex,
  "s(time) + te(age, hgb, k=[6, 4])" = death ~ s(time, bs = "cr") + te(age, hgb, k = c(6, 4)),
  "te(time, age, by=sex)" = death ~ te(time, age, by = sex) + sex,
  "s(time) + s(age) + te(time, age)" = death ~ s(time, bs = "cr") + s(age, bs = "cr") + ti(time, age)
)
cases <- lapply(names(formulas), function(name) {
  fit <- gam(formulas[[name]], poisson, ped, offset = log(futime - tstart), method = "REML")
  p <- predict(fit, grid, se.fit = TRUE)
  cbind(formula = name, grid, log_hazard = round(c(p$fit), 5), se = round(c(p$se.fit), 5), edf = round(sum(fit$edf), 2))
})
write.csv(do.call(rbind, cases), "tensors.csv", row.names = FALSE)
