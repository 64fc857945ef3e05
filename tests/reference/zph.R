# Writes zph.csv: cox.zph's tests of proportionality. Run from this folder.
# Made with R 4.5.3 and survival 3.8-12.
library(survival)
zph <- function(name, formula, data) {
  table <- cox.zph(coxph(formula, data, ties = "breslow", x = TRUE))$table
  data.frame(case = name, term = rownames(table), statistic = table[, "chisq"], df = table[, "df"], p_value = table[, "p"])
}
read <- function(name) read.csv(sprintf("../../pexreduce/datasets/%s.csv", name))
mgus <- subset(read("mgus2"), !is.na(hgb))
prothr <- subset(read("prothr"), Tstart < Tstop)
abortion <- read("abortion")
cases <- list(
  zph("mgus2", Surv(futime, death) ~ age + sex + hgb, mgus),
  zph("heart", Surv(start, stop, event) ~ age + year + surgery, read("heart")),
  zph("ebmt4", Surv(srv, srv.s) ~ year + agecl + proph + match, read("ebmt4")),
  zph("abortion", Surv(entry, exit, cause == 3) ~ group, abortion)
)
for (k in 1:4) cases[[4 + k]] <- zph(paste0("prothr", k), Surv(Tstart, Tstop, status) ~ treat, subset(prothr, trans == k))
write.csv(do.call(rbind, cases), "zph.csv", row.names = FALSE)
