# Writes ate_mgus2.csv and crr_mgus2.csv. Run from this folder.
# Made with R 4.5.3, survival 3.8-12, cmprsk 2.2-12 and riskRegression 2026.3.11.
suppressMessages({library(survival); library(cmprsk); library(riskRegression); library(prodlim)})
put <- function(x, path) write.csv(x, path, row.names = FALSE)
m <- transform(subset(mgus2, !is.na(hgb) & !is.na(mspike)), cause = ifelse(pstat == 1, 1, 2 * death))
m$male <- 1 * (m$sex == "M")

# The augmented estimator of the risks under each sex, and of their difference and ratio.
rates <- CSC(Hist(ptime, cause) ~ sex + age + hgb, m)
treatment <- glm(sex ~ age + hgb, binomial, m)
censoring <- coxph(Surv(ptime, cause == 0) ~ strata(sex) + age + hgb, m, x = TRUE)
put(do.call(rbind, lapply(1:2, function(k) {
  a <- ate(rates, treatment, censoring, data = m, times = c(60.5, 120.5), cause = k, estimator = "AIPTW",
           known.nuisance = TRUE, verbose = FALSE)
  rbind(data.frame(contrast = "difference", state = k, a$diffRisk[, c("time", "estimate", "se")]),
        data.frame(contrast = "ratio", state = k, a$ratioRisk[, c("time", "estimate", "se")]))
})), "ate_mgus2.csv")

# Fine and Gray's model: as recorded, with censoring by sex, and with late entry by survival's finegray.
terms <- c("age", "male", "hgb", "mspike")
m$entry <- (m$id %% 3 > 0) * (m$id %% 40 + 0.5)
put(do.call(rbind, lapply(1:2, function(k) {
  plain <- crr(m$ptime, m$cause, m[terms], failcode = k)
  by_sex <- crr(m$ptime, m$cause, m[terms], failcode = k, cengroup = m$sex)
  rows <- finegray(Surv(entry, ptime, factor(cause)) ~ ., subset(m, entry < ptime)[c(terms, "entry", "ptime", "cause", "id")],
                   etype = k, id = id)
  late <- coxph(Surv(fgstart, fgstop, fgstatus) ~ age + male + hgb + mspike, rows, weights = fgwt, cluster = id)
  data.frame(design = rep(c("plain", "by_sex", "late"), each = 4), cause = k, term = terms,
             coefficient = c(plain$coef, by_sex$coef, coef(late)),
             se = sqrt(c(diag(plain$var), diag(by_sex$var), diag(late$var))))
})), "crr_mgus2.csv")
