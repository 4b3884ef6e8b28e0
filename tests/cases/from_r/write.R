# Writes this folder's synthetic files. Run it here, with R 4, haven, bit64 and data.table: Rscript write.R
pupils <- data.frame(
  room = c("1.1", "1.10", "1.10", NA),
  town = c("New York", "Köln", "say \"hi\"", "Köln"),
  n = c(1L, NA, 3L, 4L),
  score = c(2.5, -1.125, NA, 1234.5)
)
write.table(pupils, "pupils.txt")
write.table(pupils, "tabs.txt", sep = "\t")
write.table(pupils, "commas.txt", dec = ",", row.names = FALSE)
haven::write_sas(cbind(pupils, day = as.Date("2020-02-28") + 0:3), "pupils.sas7bdat")
typed <- tibble::as_tibble(pupils)
typed$day <- as.Date("2020-02-28") + 0:3
typed$level <- factor(c("low", "high", NA, "low"), c("low", "high"))
typed$passed <- c(TRUE, FALSE, NA, TRUE)
typed$sex <- haven::labelled_spss(c(2, 1, 9, 1), c(male = 1, female = 2, refused = 9), na_values = 9)
saveRDS(typed, "pupils.rds")
save(pupils, typed, file = "two.rda")
odd <- data.frame(id = bit64::as.integer64(c("9007199254740993", "9007199254740992", NA, "-1")))
odd$p <- poly(1:4, 2)
odd$m <- cbind(low = 1:4, high = c(5L, NA, 7L, 8L))
odd$inner <- data.frame(a = 4:1, b = letters[1:4])
odd$lists <- list(1, 1:2, NULL, "a")
odd$money <- structure(c(150, 250, 0, 1), class = "cents")
odd$kept <- I(addNA(factor(c("b", NA, "a", "b"), c("b", "a"))))
odd$day <- data.table::as.IDate("2020-02-28") + c(0:2, NA)
odd$named <- vapply(c(a = 1, b = 2, c = 3, d = 4), sqrt, 0)
odd$code <- haven::labelled_spss(c(1L, 2L, NA, 8L), c(no = 1L, yes = 2L), na_range = c(7, 9))
odd$digits <- as.character(c(1L, NA, 3L, 4L))
odd$halves <- as.character(c(0.5, NA, 1, 1e5))
attr(odd$named, "made by") <- function(x) x
fit <- lm(dist ~ speed, data.frame(dist = c(1, 3, 2), speed = 1:3))
helper <- compiler::cmpfun(function(x, ...) x + 1)
save(helper, odd, fit, file = "workspace.RData")
