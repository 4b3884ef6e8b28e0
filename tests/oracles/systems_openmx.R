# Writes systems_openmx.json: items, mediation and outcomes of groups at three levels, on systems.csv.
# Run it in this folder: Rscript systems_openmx.R
suppressMessages(library(OpenMx))
d <- read.csv("systems.csv")
lowest <- c(m2 = 2, t2 = 2, t3 = 3)
keys <- c(NA, "room", "school")

# `measures` gives each construct's columns, and `slopes` each outcome's predictors. Labels are as in lavaan.
report <- function(measures, slopes) {
  level_of <- function(column) if (column %in% names(lowest)) lowest[[column]] else 1
  node <- function(column, k) if (level_of(column) == k) column else paste0(column, "_", k)
  model <- NULL
  for (k in 3:1) {
    here <- Filter(function(columns) level_of(columns[1]) <= k, measures)
    columns <- unlist(here, use.names = FALSE)
    nodes <- sapply(columns, node, k, USE.NAMES = FALSE)
    seen <- intersect(nodes, columns)
    label <- function(...) paste0(..., "_at", k)
    paths <- list()
    for (name in names(here)) {
      own <- here[[name]]; part <- paste0("F", name); to <- sapply(own, node, k, USE.NAMES = FALSE)
      paths <- c(paths, mxPath(part, arrows = 2, values = 0.6, labels = label(name, "_with_", name)),
        mxPath(part, to, free = seq_along(own) > 1, values = 1, labels = paste0(name, "_by_", own, "_at1")))
      if (length(own) > 1) paths <- c(paths, mxPath(to, arrows = 2, values = 0.3, labels = label(own, "_with_", own)))
      for (from in intersect(slopes[[name]], names(here)))
        paths <- c(paths, mxPath(paste0("F", from), part, values = 0, labels = label(name, "_on_", from)))
    }
    if (length(seen)) paths <- c(paths, mxPath("one", seen, values = colMeans(d[seen])))
    if (k < 3) paths <- c(paths, mxPath(paste0("level", k + 1, ".", columns, "_", k + 1), nodes,
      free = FALSE, values = 1, joinKey = keys[k + 1]))
    rows <- d[c(na.omit(keys[k:min(k + 1, 3)]), seen)]
    data <- if (k == 1) mxData(rows, "raw") else mxData(unique(rows), "raw", primaryKey = keys[k])
    model <- mxModel(paste0("level", k), type = "RAM", model, manifestVars = seen,
      latentVars = c(paste0("F", names(here)), setdiff(nodes, seen)), data, paths)
  }
  fit <- mxRun(mxRun(model, silent = TRUE), silent = TRUE)
  kept <- grepl("_at", names(coef(fit)))
  names <- names(coef(fit))[kept]
  for (pair in list(c("_with_", "~~"), c("_by_", "=~"), c("_on_", "~"), c("_at", "@"))) names <- sub(pair[1], pair[2], names)
  list(llf = -fit$output$minimum / 2, estimate = as.list(setNames(coef(fit)[kept], names)),
    se = as.list(setNames(fit$output$standardErrors[kept, 1], names)))
}

fx <- list(fx = c("x1", "x2", "x3"))
fits <- list(
  items = report(c(fx, y = "y"), list(y = "fx")),
  mediation = report(list(x = "x", m = "m", y = "y"), list(m = "x", y = c("m", "x"))),
  items_and_mediation = report(c(fx, m = "m", fy = list(c("y1", "y2", "y3"))), list(m = "fx", fy = c("m", "fx"))),
  mediator_of_groups = report(list(x = "x", m2 = "m2", y = "y"), list(m2 = "x", y = c("m2", "x"))),
  of_groups = report(list(x = "x", t2 = "t2"), list(t2 = "x")),
  of_clusters = report(list(x = "x", m = "m", t3 = "t3"), list(m = "x", t3 = c("m", "x"))))
jsonlite::write_json(c(version = format(packageVersion("OpenMx")), fits), "systems_openmx.json",
  auto_unbox = TRUE, digits = 8)
