# Writes ate.csv: riskRegression's standardised risks (the g-formula) and their contrasts. Run from this folder.
# Made with R 4.5.3 and riskRegression 2026.3.11.
library(prodlim)
library(survival)
library(riskRegression)
d <- subset(read.csv("../../pexreduce/datasets/mgus2.csv"), !is.na(mspike))
d$time <- ifelse(d$pstat == 1, d$ptime, d$futime)
d$event <- ifelse(d$pstat == 1, 1, 2 * d$death)
d$sex <- factor(d$sex)
fit <- CSC(Hist(time, event) ~ sex + age + mspike, data = d, ties = "breslow")
one <- function(cause) {
  found <- ate(fit, data = d, treatment = "sex", times = c(60, 120, 180), cause = cause, verbose = FALSE)
  rows <- function(kind, table, sex) data.frame(kind, sex, cause, time = table$time, estimate = table$estimate, se = table$se)
  rbind(rows("risk", found$meanRisk, found$meanRisk$treatment), rows("difference", found$diffRisk, "M"), rows("ratio", found$ratioRisk, "M"))
}
write.csv(rbind(one(1), one(2)), "ate.csv", row.names = FALSE)
