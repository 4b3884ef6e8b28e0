# Writes aggregation.json: the agreement and the ICCs of three scales of lq2002, by the package multilevel.
# Run it in this folder: Rscript aggregation.R
suppressMessages(library(multilevel))
data(lq2002)
first <- subset(lq2002, ave(COMPID, COMPID, FUN = seq_along) <= 10)  # its ICC1 takes the sizes as equal

report <- function(prefix) {
  items <- grep(paste0(prefix, "[0-9]"), names(lq2002), value = TRUE)
  anova <- function(data) aov(rowMeans(data[items]) ~ factor(data$COMPID))
  deviations <- lapply(lq2002[items], function(item) item - ave(item, lq2002$COMPID))
  list(items = items, rwg = median(rwg.j(lq2002[items], lq2002$COMPID, ranvar = 2)$rwg.j),
    icc2 = ICC2(anova(lq2002)), icc1_of_first_ten = ICC1(anova(first)),
    alpha_within = cronbach(as.data.frame(deviations))$Alpha)
}
jsonlite::write_json(c(version = format(packageVersion("multilevel")), sapply(c("LEAD", "TSIG", "HOSTIL"), report, simplify = FALSE)),
  "aggregation.json", auto_unbox = TRUE, digits = 12)
