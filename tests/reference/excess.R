# Writes excess_mgus2.csv: relsurv's additive model of excess mortality. Run from this folder.
# Made with relsurv 2.2-9.
library(relsurv)
read <- function(name) read.csv(sprintf("../../pexreduce/datasets/%s.csv", name))
life <- read("survexp_us")
year <- 365.241
survival <- function(sex) matrix(exp(-year * life$rate[life$sex == sex]), 110)
rates <- transrate(survival("M"), survival("F"), yearlim = c(1960, 2010), int.length = 5)
# The times are spread over their month, so that they count as exact.
mgus <- transform(
  read("mgus2"),
  days = (futime - (id %% 10) / 10) / 12 * year, age = (age + 0.5) * year, male = as.numeric(sex == "M"),
  date = as.Date("1960-01-01") + (dxyr + 0.5 - 1960) * year
)
fit <- rsadd(
  Surv(days, death) ~ male, mgus,
  ratetable = rates, int = c(0, 1, 5, 40), method = "max.lik", rmap = list(age = age, sex = 2 - male, year = date)
)
table <- summary(fit)$coefficients[c(2:4, 1), ]
write.csv(data.frame(term = rownames(table), estimate = table[, 1], se = table[, 2]), "excess_mgus2.csv", row.names = FALSE)
