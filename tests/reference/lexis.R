# Writes lexis_mgus2.csv: deaths, person-months and expected deaths by Epi::splitLexis. Run from this folder.
# Made with R 4.5.3 and Epi 2.64.
library(Epi)
read <- function(name) read.csv(sprintf("../../pexreduce/datasets/%s.csv", name))
mgus <- read("mgus2")
life <- read("survexp_us")
# Ages and dates of diagnosis are spread over their year, so that the edges of the scales do not coincide.
lexis <- Lexis(
  entry = list(attained = age + (id %% 7) / 7, period = dxyr + (id %% 11) / 11, since = 0),
  duration = futime / 12, exit.status = death, data = mgus, notes = FALSE
)
lexis <- splitLexis(lexis, 0:109, "attained")
lexis <- splitLexis(lexis, seq(1960, 2010, 5), "period")
lexis <- splitLexis(lexis, c(0, 1, 5, 40), "since")
middle <- function(scale) lexis[[scale]] + lexis$lex.dur / 2
band <- function(scale) breaks(lexis, scale)[findInterval(middle(scale), breaks(lexis, scale))]
rate <- life$rate[match(paste(band("attained"), band("period"), lexis$sex), paste(life$age, life$year, life$sex))]
sums <- aggregate(
  cbind(event = lexis$lex.Xst, exposure = 12 * lexis$lex.dur, expected = 365.25 * rate * lexis$lex.dur),
  list(interval = findInterval(middle("since"), c(1, 5)), attained = 20 * (band("attained") %/% 20), sex = lexis$sex), sum
)
write.csv(subset(sums, exposure > 1e-9), "lexis_mgus2.csv", row.names = FALSE, quote = FALSE)
